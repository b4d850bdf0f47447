// The live findings on what the settings name. Every RDMA device here is a fake sysfs.

#include "core/probe/setup.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "cli/doctor/settings_advice.h"
#include "core/policy/policy.h"
#include "core/probe/xml_check.h"
#include "core/settings/conf_file.h"
#include "tests/support/sandbox.h"

namespace nccl_gate::test {
namespace {

using testing::HasSubstr;

class Setups : public testing::Test {
 protected:
  // "ID SEVERITY" for each finding, and "ID risk" for each piece of advice on a cause.
  std::string Judge(const std::string& settings) {
    user_ = {};
    ApplyConfFile(settings + "\n", "nccl.conf", 0, user_);
    facts_.process.setup = ReadSetupFacts(user_, facts_, sandbox_.root());
    plan_ = MakePlan(facts_, user_);
    std::string text;
    for (const auto& [finding, handling] : plan_.findings) {
      absl::StrAppend(&text, finding.cause->id, " ", SeverityOf(handling));
    }
    for (const Finding& risk : FindRisks(facts_, user_)) {
      absl::StrAppend(&text, risk.cause->id, " risk");
    }
    return text;
  }

  std::string Advice(const std::string& settings) {
    Judge(settings);
    std::string text;
    for (const std::string& sentence : SettingsAdvice(user_, facts_, plan_)) text += sentence;
    return text;
  }

  void AddPort(const std::string& device, const char* link, bool has_gid_3, bool active = true) {
    const std::string port = "sys/class/infiniband/" + device + "/ports/1/";
    sandbox_.Write(port + "state", active ? "4: ACTIVE\n" : "1: DOWN\n");
    sandbox_.Write(port + "link_layer", link);
    sandbox_.Write(port + "gids/3", has_gid_3 ? "0000:0000:0000:0000:0000:ffff:c000:020b\n"
                                              : "0000:0000:0000:0000:0000:0000:0000:0000\n");
    ++facts_.process.rdma_devices;
  }

  Sandbox sandbox_;
  Facts facts_{.machine = {.host_gpus = 2}, .library = Library{.version = 22705}};
  UserSettings user_;
  Plan plan_;
};

TEST(XmlCheck, StopsWhereNcclDoes) {
  const std::string body = "<cpu numaid=\"0\" note='a>b'>\r\n<!-- <x> --><pci/></cpu></system>\n";
  for (const auto& [text, fault] : std::initializer_list<std::pair<std::string, std::string>>{
           {"", ""},
           {"<system version=\"1\">\n  " + body, ""},
           {"\xEF\xBB\xBF<system>" + body, "a byte-order mark in line 1"},
           {"<?xml version=\"1.0\"?>\n<system>" + body, "an XML declaration in line 1"},
           {"<system>\n\t" + body, "a tab between tags in line 2"},
           {"<system><cpu></system>", "a closing tag that does not match in line 1"},
           {"<system>\n<cpu a=\"1>", "a tag that never ends in line 2"},
           {"<system>\n", "a tag that is never closed in line 2"}}) {
    EXPECT_EQ(CheckXmlAsNcclDoes(text).malformed, fault) << text;
  }
}

TEST_F(Setups, FindsFilesThatAreMissingOrUnfit) {
  const auto graph = [&](const std::string& gpus) {
    return "NCCL_GRAPH_FILE=" +
           sandbox_.Write("graph.xml", "<graphs><graph><channel>" + gpus + "</channel><channel>" +
                                           gpus + "</channel></graph></graphs>");
  };
  EXPECT_EQ(Judge(graph(R"(<gpu dev="0"/><gpu dev="1"/>)")), "");
  EXPECT_EQ(Judge(graph(R"(<gpu dev="0"/><gpu dev="1"/><gpu dev="2"/>)")),
            "topology-file-unfit warning");
  EXPECT_EQ(Judge("NCCL_GRAPH_FILE=" + sandbox_.Path("absent")), "topology-file-unfit fatal");
  EXPECT_EQ(Judge("NCCL_TOPO_FILE=" + sandbox_.Write("a.xml", "{}")), "topology-file-unfit fatal");
  EXPECT_EQ(Judge("NCCL_TOPO_FILE=" + sandbox_.Path("absent")), "topology-file-unfit warning");
  EXPECT_FALSE(plan_.StrictRefuses()) << "NCCL goes on without it";
}

TEST_F(Setups, FindsANetworkThatIsAbsent) {
  const std::string no_plugin = "\nNCCL_NET_PLUGIN=none";
  EXPECT_EQ(Judge("NCCL_NET=socket" + no_plugin), "");
  EXPECT_EQ(Judge("NCCL_NET=IB" + no_plugin), "net-unavailable fatal");
  EXPECT_EQ(Judge("NCCL_NET=Vendor" + no_plugin), "net-unavailable warning");
  EXPECT_EQ(Judge("NCCL_NET=Vendor\nNCCL_NET_PLUGIN=a," + sandbox_.Write("plugin.so", "")), "");
  AddPort("mlx5_0", "InfiniBand", false);
  EXPECT_EQ(Judge("NCCL_NET=IB" + no_plugin), "");
  EXPECT_EQ(Judge("NCCL_NET=IB\nNCCL_IB_DISABLE=1" + no_plugin), "net-unavailable fatal");
}

TEST_F(Setups, FindsAGidThatDoesNotExist) {
  AddPort("mlx5_0", "Ethernet", true);
  AddPort("mlx5_1", "Ethernet", false, /*active=*/false);
  EXPECT_EQ(Judge("NCCL_IB_GID_INDEX=3"), "");
  EXPECT_EQ(Judge("NCCL_IB_GID_INDEX=7"), "rdma-gid-wrong warning");
  EXPECT_FALSE(plan_.StrictRefuses()) << "a job on one host works";
  EXPECT_EQ(Judge("NCCL_IB_GID_INDEX=7\nNCCL_IB_DISABLE=1"), "");
  AddPort("mlx5_2", "Ethernet", false);
  AddPort("mlx5_3", "InfiniBand", false);
  EXPECT_EQ(Judge("NCCL_IB_GID_INDEX=3"), "rdma-gid-wrong risk");
  EXPECT_EQ(Judge("NCCL_IB_GID_INDEX=3\nNCCL_IB_HCA=^mlx5_2"), "");
  EXPECT_EQ(Judge("NCCL_IB_GID_INDEX=3\nNCCL_IB_HCA==mlx5_2:1"), "rdma-gid-wrong warning");
}

TEST_F(Setups, AdvisesOnPeerMemoryOnlyWhereThereIsNoDmaBuf) {
  AddPort("mlx5_0", "InfiniBand", false);
  sandbox_.Write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module");
  EXPECT_EQ(Judge(""), "");
  EXPECT_EQ(Judge("NCCL_DMABUF_ENABLE=0"), "gpudirect-rdma-broken risk");
  sandbox_.Write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module");
  EXPECT_THAT(Advice(""), HasSubstr("gpudirect-rdma-broken: "));
  sandbox_.Write("sys/module/nvidia_peermem/version", "580.65.06");
  EXPECT_EQ(Judge(""), "");
}

TEST_F(Setups, AdvisesOnAReleaseWithAKnownBug) {
  facts_.library->version = 22602;
  EXPECT_EQ(Judge(""), "");
  facts_.process.rdma_devices = 2;
  EXPECT_EQ(Judge(""), "release-bug risk");
  facts_.library->version = 22105;
  facts_.machine.gpus = {{.architecture = 100}};
  EXPECT_THAT(Advice(""), HasSubstr("library-unfit: NCCL 2.21.5 is older than this GPU"));
}

TEST_F(Setups, WarnsOfFullGpusOnlyIfAllAre) {
  facts_.machine.gpus.resize(2);
  facts_.machine.gpus[1].exhausted = true;
  EXPECT_THAT(Judge(""), HasSubstr("gpu-memory-full risk"));
  facts_.machine.gpus[0].exhausted = true;
  EXPECT_THAT(Judge(""), HasSubstr("gpu-memory-full warning"));
}

TEST_F(Setups, KnowsTheWordsOfAlgorithmsProtocolsAndFamilies) {
  EXPECT_EQ(Judge("NCCL_ALGO=ring,TREE;allreduce:^NVLS\nNCCL_PROTO=^LL128"), "");
  for (const char* wrong : {"NCCL_ALGO=^NV", "NCCL_PROTO=LL, Simple", "NCCL_ALGO=gather:Ring"}) {
    EXPECT_EQ(Judge(wrong), "bad-setting fatal") << wrong;
  }
  facts_.library->version = 22105;
  EXPECT_EQ(Judge("NCCL_ALGO=^NV"), "");
  EXPECT_THAT(Advice("NCCL_ALGO=^NV"), HasSubstr("\"NV\" is not one of Tree,"));
  EXPECT_THAT(Advice("NCCL_SOCKET_FAMILY=ipv4"), HasSubstr("write AF_INET or AF_INET6"));
  EXPECT_EQ(Advice("NCCL_SOCKET_FAMILY=AF_INET"), "");
}

TEST_F(Setups, AdvisesAgainstLl128OverPcie) {
  facts_.machine.gpus.resize(2);
  facts_.machine.links = {{0, 1, Path::kPix}};
  // A list that excludes another protocol turns LL128 on too.
  for (const char* forced : {"NCCL_PROTO=LL128", "NCCL_PROTO=^LL"}) {
    EXPECT_THAT(Advice(forced), HasSubstr("wrong data")) << forced;
  }
  EXPECT_EQ(Advice("NCCL_PROTO=^LL128"), "");
  facts_.machine.links[0].path = Path::kNvl;
  EXPECT_EQ(Advice("NCCL_PROTO=LL128"), "");
}

}  // namespace
}  // namespace nccl_gate::test
