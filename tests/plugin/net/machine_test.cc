// What the plugin concludes from a machine's interfaces, files and variables.

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "cli/doctor/net_advice.h"
#include "core/nccl/abi.h"
#include "core/nccl/name_filter.h"
#include "core/nccl/releases.h"
#include "plugin/net/cpu_budget.h"
#include "plugin/net/device.h"
#include "plugin/net/interfaces.h"
#include "plugin/net/rdma.h"
#include "tests/support/sandbox.h"

namespace nccl_gate::net {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Machine : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const char* name :
         {"NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_COMM_ID", "NCCL_IB_DISABLE",
          "NCCL_IB_HCA", "NCCL_SOCKET_NTHREADS", "NCCL_NSOCKS_PERTHREAD", "NCCL_NET_PLUGIN"}) {
      unsetenv(name);
    }
  }

  void Add(const std::string& name, const std::string& text) {
    Interface interface {
      .name = name, .netmask = {.bytes = {255, 255, 255} }
    };
    Address& address = interface.address;
    address.ipv6 = text.find(':') != std::string::npos;
    ASSERT_EQ(inet_pton(address.family(), text.c_str(), address.bytes.data()), 1);
    interfaces_.push_back(interface);
  }

  std::string Chosen() const {
    std::string text;
    for (const Interface& interface : ChooseInterfaces(interfaces_)) {
      text += interface.name + "=" + interface.address.ToString() + ";";
    }
    return text;
  }

  std::vector<Interface> interfaces_;
  test::Sandbox files_;
};

TEST(NameFilter, FollowsNcclSyntax) {
  EXPECT_TRUE(FilterAdmits("", "eth0"));
  EXPECT_TRUE(FilterAdmits("ib,eth", "eth0"));
  EXPECT_FALSE(FilterAdmits("=eth1", "eth10"));
  EXPECT_FALSE(FilterAdmits("^ib,eth", "eth0"));
  EXPECT_TRUE(FilterAdmits("^=eth1", "eth10"));
  EXPECT_TRUE(FilterAdmits("mlx5_0:2", "mlx5_0", 2));
  EXPECT_FALSE(FilterAdmits("mlx5_0:2", "mlx5_0", 1));
  EXPECT_TRUE(FilterAdmits("mlx5_0::3", "mlx5_0", 1));
}

TEST_F(Machine, InterfacesArePreferredInNcclOrder) {
  Add("lo", "::1");
  EXPECT_EQ(Chosen(), "");
  Add("lo", "127.0.0.1");
  EXPECT_EQ(Chosen(), "lo=127.0.0.1;");
  Add("docker0", "172.17.0.1");
  EXPECT_EQ(Chosen(), "docker0=172.17.0.1;");
  Add("eth0", "10.0.0.1");
  Add("eth1", "10.0.1.1");
  Add("eth0", "fd00::1");
  EXPECT_EQ(Chosen(), "eth0=10.0.0.1;eth1=10.0.1.1;");
  setenv("NCCL_COMM_ID", "10.0.1.7:1234", 1);
  EXPECT_EQ(Chosen(), "eth1=10.0.1.1;");
  setenv("NCCL_COMM_ID", "[fd00::7%eth0]:1234", 1);
  EXPECT_EQ(Chosen(), "eth0=fd00::1;");
  Add("ib0", "10.0.2.1");
  EXPECT_EQ(Chosen(), "ib0=10.0.2.1;");
  setenv("NCCL_SOCKET_IFNAME", "eth", 1);
  setenv("NCCL_SOCKET_FAMILY", "AF_INET6", 1);
  EXPECT_EQ(Chosen(), "eth0=fd00::1;");
}

TEST_F(Machine, DeviceIsDescribedAsByNccl) {
  const auto describe = [&] { return Device::Describe({.name = "eth0"}, files_.root()); };
  files_.Write("sys/class/net/eth0/speed", "-1\n");
  EXPECT_EQ(describe().speed_mbps, 10000);
  EXPECT_EQ(describe().pci_path, "");
  EXPECT_EQ(describe().nccl_streams, 0);
  files_.Write("sys/class/net/eth0/speed", "100000\n");
  files_.Write("sys/class/net/eth0/device/vendor", "0x1d0f\n");
  EXPECT_EQ(describe().speed_mbps, 100000);
  EXPECT_THAT(describe().pci_path, HasSubstr("eth0/device"));
  EXPECT_EQ(describe().nccl_streams, 16);
  setenv("NCCL_NSOCKS_PERTHREAD", "3", 1);
  EXPECT_EQ(describe().nccl_streams, 6);
}

TEST_F(Machine, RdmaPortMustBeActiveOpenAndAllowed) {
  const auto port = [&] { return FindRdmaPort(files_.root()).value_or("none"); };
  files_.Write("sys/class/infiniband_verbs/uverbs3/ibdev", "mlx5_0\n");
  files_.Write("sys/class/infiniband/mlx5_0/ports/1/link_layer", "Ethernet\n");
  files_.Write("sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n");
  EXPECT_EQ(port(), "none");
  files_.Write("dev/infiniband/uverbs3", "");
  EXPECT_EQ(port(), "mlx5_0:1");
  setenv("NCCL_IB_HCA", "^mlx5", 1);
  EXPECT_EQ(port(), "none");
  unsetenv("NCCL_IB_HCA");
  files_.Write("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n");
  EXPECT_EQ(port(), "none");
}

TEST_F(Machine, SpareCpusRespectQuotasAndOtherRanks) {
  EXPECT_EQ(SpareCpus(1, files_.root()), 0);
  EXPECT_EQ(SpareCpus(64, files_.root()), 62);
  for (const char* node : {"dev/nvidia0", "dev/nvidia1", "dev/nvidiactl"}) files_.Write(node, "");
  EXPECT_EQ(SpareCpus(64, files_.root()), 30);
  files_.Write("proc/self/cgroup", "0::/pod/job\n");
  files_.Write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  files_.Write("sys/fs/cgroup/pod/cpu.max", "1600000 100000\n");
  EXPECT_EQ(SpareCpus(64, files_.root()), 6);
  files_.Write("proc/self/cgroup", "5:memory:/\n4:cpu,cpuacct:/docker/abc\n");
  files_.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "600000\n");
  files_.Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(SpareCpus(64, files_.root()), 1);
}

TEST_F(Machine, AdviceRecommendsThePluginOnlyWhereItHelps) {
  constexpr int kVersion = nccl::Version(2, 28, 9);
  EXPECT_THAT(NetPluginAdvice(kVersion, false), IsEmpty());
  EXPECT_THAT(NetPluginAdvice(kVersion, true), ElementsAre(HasSubstr("NCCL_NET_PLUGIN=gate")));
  setenv("NCCL_NET_PLUGIN", "gate,ofi", 1);
  EXPECT_THAT(NetPluginAdvice(kVersion, true), IsEmpty());
  EXPECT_THAT(NetPluginAdvice(nccl::Version(2, 26, 2), false),
              ElementsAre(HasSubstr("only from 2.27.3")));
}

// The loader reads LD_LIBRARY_PATH only at the start, so this needs a new process.
TEST_F(Machine, AdviceNamesAHiddenVendorPlugin) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  files_.Write("libnccl-net.so", "");
  setenv("LD_LIBRARY_PATH", files_.root().c_str(), 1);
  setenv("NCCL_NET_PLUGIN", "gate", 1);
  const auto print = [this](int version) {
    std::cerr << NetPluginAdvice(version, false).at(0);
    files_.~Sandbox();
    std::_Exit(0);
  };
  EXPECT_EXIT(print(nccl::Version(2, 27, 3)), ::testing::ExitedWithCode(0),
              "hides .*`nccl-gate run`, or set NCCL_NET_PLUGIN=gate,/.*/libnccl-net.so");
  EXPECT_EXIT(print(nccl::Version(2, 26, 2)), ::testing::ExitedWithCode(0),
              "hides .*`nccl-gate run`\\.$");
  unsetenv("LD_LIBRARY_PATH");
}

}  // namespace
}  // namespace nccl_gate::net
