#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "cli/explain/explanation.h"
#include "cli/explain/read/log_scanner.h"
#include "core/base/file.h"
#include "core/base/process.h"
#include "core/base/text.h"
#include "tests/support/sandbox.h"

namespace nccl_gate::test {
namespace {

using testing::HasSubstr;

Explanation ExplainText(std::string_view log, size_t piece = 1 << 20) {
  LogScanner scanner;
  scanner.BeginFile("job.log");
  for (size_t at = 0; at < log.size(); at += piece) scanner.Feed(log.substr(at, piece));
  return Explain(std::move(scanner).Finish());
}

// The ids in order, a likely one with a question mark.
std::string Causes(std::string_view log, size_t piece = 1 << 20) {
  std::string ids;
  for (const LogFinding& finding : ExplainText(log, piece).findings) {
    ids += (ids.empty() ? "" : " ") + std::string(finding.cause->id) +
           (IsCertain(finding.certainty) ? "" : "?");
  }
  return ids;
}

std::string Info(const std::string& text) { return "node-a:7:7 [0] NCCL INFO " + text + "\n"; }
std::string Version(const std::string& version) {
  return Info("NCCL version " + version + "+cuda12.9");
}
std::string Warn(const std::string& origin, const std::string& text) {
  return "\nnode-a:7:7 [0] " + origin + " NCCL WARN " + text + "\n";
}

const std::string kRefused = "Cuda failure 'operation not supported'";
const std::string kRefused801 = "Cuda failure 801 'operation not supported'";
const std::string kTimeout =
    "[rank0]:[E] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1, "
    "OpType=ALLREDUCE, Timeout(ms)=600000) ran for 600013 milliseconds before timing out.\n";
const std::string kTruncated = "Message truncated : received 256 bytes instead of ";
const std::string kCompletion = "NET/IB: Got completion from peer 192.0.2.2<4> with ";
const std::string kClosed =
    Warn("misc/socket.cc:49", "socketProgress: Connection closed by remote peer node-a<4>");
const std::string kRepaired =
    "nccl-gate: no-memory-pools: cuMemPoolCreate fails with 801 (operation not supported); "
    "emulating memory pools for NCCL\n";

// The wording and the lines are NCCL's; the causes are model-labelled.
std::vector<std::pair<std::string, std::string>> Cases() {
  return {
      {Version("2.24.3") + Warn("init.cc:420", kRefused), "no-memory-pools"},
      {Warn("init.cc:426", kRefused) + "DistBackendError: NCCL version 2.27.5", "no-memory-pools"},
      {Warn("init.cc:519", kRefused), "no-memory-pools"},
      {Version("2.32.7") + Warn("init.cc:650 (commAlloc)", kRefused), "no-memory-pools"},
      {Version("2.26.4") + Warn("init.cc:400", kRefused), "no-memory-pools?"},
      {Version("2.21.5") + Warn("init.cc:416", kRefused), ""},
      {Version("2.26.2") + Warn("init.cc:416", "Cuda failure 'out of memory'"), "gpu-memory-full?"},
      {Version("2.21.5") + Warn("include/alloc.h:112", "Cuda failure 999 'unknown error'"),
       "vmm-broken"},
      {Warn("include/alloc.h:334 (ncclCuMemAlloc)", kRefused801), "vmm-broken"},
      {Warn("include/alloc.h:228", "Cuda failure 2 'out of memory'"), "gpu-memory-full?"},
      {Version("2.26.2") + Warn("include/alloc.h:56", "Cuda failure 1 'invalid argument'"),
       "cumem-host-broken"},
      {Warn("transport/shm.cc:413 (ncclShmImportShareableBuffer)",
            "Cuda failure 217 'peer access is not supported between these two devices'"),
       "cumem-host-broken"},
      {Warn("misc/shmutils.cc:93",
            "Error while attaching to shared memory segment /dev/shm/nccl-\xB0\x11 (size 0), "
            "error: No such file or directory (2)"),
       "cumem-host-broken"},
      {Warn("misc/shmutils.cc:72", "Error: failed to extend /dev/shm/nccl-aB3xYz to 9637892 bytes"),
       "shm-too-small"},
      {Warn("misc/shmutils.cc:87",
            "Error: failed to extend /dev/shm/nccl-aB3xYz to 96 bytes, error: File too large (27)"),
       ""},
      {Warn("os/linux.cc:780 (ncclOsShmOpen)",
            "Error: failed to create shared memory file /dev/shm/nccl-aB3xYz, error Read-only file "
            "system (30)"),
       "shm-too-small"},
      {Version("2.21.5") + Warn("misc/shmutils.cc:102", "Cuda failure 'invalid argument'") +
           Warn("misc/shmutils.cc:113",
                "Error while creating shared memory segment /dev/shm/nccl-aB3xYz (size 4096)"),
       "shm-unpinnable"},
      {Warn("transport/p2p.cc:318 (ncclP2pImportShareableBuffer)", kRefused), "ipc-broken"},
      {Warn("transport/p2p.cc:290 (ncclP2pImportShareableBuffer)", kRefused801), "vmm-broken"},
      {Info("Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM") + kTimeout, "p2p-broken?"},
      {Info("Channel 00 : 0[0] -> 1[1] via SHM/direct/direct") + kTimeout, ""},
      {Warn("transport/nvls.cc:60 (ncclNvlsGroupCreate)", "Cuda failure 2 'out of memory'"),
       "multicast-broken"},
      {Warn("transport/nvls.cc:357 (nvlsAllocateMem)", "Cuda failure 2 'out of memory'"),
       "gpu-memory-full?"},
      {Warn("transport/nvls.cc:158", "Cuda failure 802 'system not yet initialized'"),
       "multicast-broken"},
      {Info("Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152"), ""},
      {Warn("init.cc:800", "MNNVL (cliqueSize 8) is available but not supported on this system."),
       "fabric-unavailable"},
      {Warn("enqueue.cc:50",
            "cudaArch 1210 ncclMaxSharedMem 82240 exceeds device/fn maxSharedMem 79856"),
       "library-unfit"},
      {Warn("misc/strongstream.cc:60",
            "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'"),
       "driver-too-old"},
      {Warn("init.cc:1700", "Cuda failure 'no CUDA-capable device is detected'"), "no-driver"},
      {Warn("misc/nvmlwrap.cc:127", "nvmlInit_v2() failed: Driver/library version mismatch"),
       "nvml-broken"},
      {Warn("misc/nvmlwrap.cc:183", "nvmlDeviceGetHandleByPciBusId() failed: Not Found"),
       "peer-gpu-hidden"},
      {Info("x") +
           "ncclInvalidUsage\nLast error:\nMultiple Ranks are using the same GPU/Partition.",
       "duplicate-gpu"},
      {Warn("misc/ibvwrap.cc:2", "Call to ibv_create_cq failed with error Cannot allocate memory"),
       "memlock-low?"},
      {Version("2.27.5") + "#0 0x7f01 in ncclTopoSearchRecGpu (system=0x1)\n", "stack-unlimited?"},
      {Version("2.28.9") + "#0 0x7f01 in ncclTopoSearchRecGpu (system=0x1)\n", ""},
      {Warn("bootstrap.cc:48", "Bootstrap : no socket interface found"), "bad-interface"},
      {Warn("misc/socket.cc:550",
            "socketPollConnect: connect to 192.0.2.1<4> returned No route to host, exceeded error "
            "retry count after 35 attempts"),
       "bad-interface"},
      {Info("socketPollConnect: connect to 192.0.2.1<4> returned No route to host, retrying"), ""},
      {Warn("misc/socket.cc:550", "socketStartConnect: Connect to a failed : Connection refused"),
       ""},
      {Warn(
           "misc/socket.cc:545",
           "socketPollConnect: connect returned No route to host, exceeded error retry count (35)"),
       "bad-interface"},
      {Warn("include/socket.h:382", "Connect to 172.17.0.1<4> failed : Connection refused"),
       "bad-interface?"},
      {"curl: (7) Failed to connect to example.org port 443: No route to host\n", ""},
      {Warn("misc/strongstream.cc:53", "NCCL cannot be captured in a graph if either it wasn't"),
       "library-unfit"},
      {"# Rank 0 device 0 NVIDIA GB200\n" + Version("2.21.5") + "free(): corrupted unsorted chunks",
       "library-unfit?"},
      {"# Rank 0 device 0 NVIDIA GB200\n" + Version("2.27.5") + "free(): corrupted unsorted chunks",
       ""},
      {"[node-a:7:0:9] Caught signal 7 (Bus error: nonexistent physical address)\n",
       "shm-too-small?"},
      {Version("2.26.2") + Warn("include/alloc.h:56", "Cuda failure 2 'out of memory'"),
       "cumem-host-broken?"},
      {Version("2.20.5") + Warn("bootstrap.cc:77", kTruncated + "4\n"), "release-bug?"},
      {Version("2.20.5") + Warn("bootstrap.cc:77", kTruncated + "48"), "ranks-differ?"},
      {Warn("bootstrap.cc:77", kTruncated + "4"), "ranks-differ?"},
      {Version("2.27.5") + Warn("graph/topo.h:234", "Could not find NET with id 0"), ""},
      {Warn("graph/xml.cc:288", "Could not open XML topology file /a.xml : No such file"), ""},
      {Warn("misc/socket.cc:428", "socketFinalizeAccept: wrong magic 1 != 2"), ""},
      {"[W socket.cpp:426] [c10d] The server socket has failed to bind to [::]:29500 (errno: 98 - "
       "Address already in use).\n",
       ""},
      {Warn("transport/net_ib.cc:2", kCompletion + "status=IBV_WC_RETRY_EXC_ERR(12) opcode=0"),
       "rdma-unreachable?"},
      {Warn("transport/net_ib.cc:2", kCompletion + "status=4 opcode=0"), "gpudirect-rdma-broken?"},
      {"RuntimeError: [gloo/transport/tcp/pair.cc:598] Socket closed [192.0.2.2]:4\n",
       "rank-lost?"},
      {"requests.exceptions.ConnectionError: (104, 'Connection reset by peer')\n", ""},
      {"RuntimeError: Triton Error [CUDA]: out of memory\n", "gpu-memory-full?"},
      {"block: [1,0,0], thread: [32,0,0] Assertion `srcIndex < srcSelectDimSize` failed.\n",
       "kernel-fault?"},
      {"run.sh: line 3: 4133 Killed python train.py\n", "rank-lost?"},
      {"OSError: [Errno 28] No space left on device: '/dev/shm/batch'\n", ""},
      // An effect never outranks its cause, even where it is logged first or is certain.
      {kClosed, "rank-lost?"},
      {kClosed + Warn("transport/net_ib.cc:2", kCompletion + "status=12 opcode=0"),
       "rdma-unreachable?"},
      {"1/2 clients joined.\nRuntimeError: No CUDA GPUs are available\n", "no-driver?"},
      {Info("Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM") +
           Warn("transport/net_ib.cc:2", kCompletion + "status=10 opcode=0") + kTimeout,
       ""},
      {"RuntimeError: NCCL error: unhandled cuda error\n" + kClosed, ""},
      {"NCCL error: unhandled system error\n[c10d] recvValue failed: Connection reset by peer\n",
       ""},
      {"NCCL error: unhandled system error\n" + kClosed, "rank-lost?"},
      // The gate's own lines.
      {"nccl-gate: warning: memlock-low: it is low; raise it\n" +
           Warn("transport/net_ib.cc:2", kCompletion + "status=12 opcode=0"),
       "rdma-unreachable? memlock-low?"},
      {"nccl-gate: warning: memlock-low: only 64 KiB may be locked; raise it\n", "memlock-low?"},
      {"nccl-gate: an NCCL call failed; the probable cause is ipc-broken: it fails; do this\n",
       "ipc-broken?"},
      {kRepaired, "no-memory-pools"},
      {kRepaired + "RuntimeError: NCCL error: unhandled cuda error\n", ""},
      {"nccl-gate: warning: some-later-id: evidence; action\n", ""},
      {Info("Init COMPLETE") + "AssertionError: graph_pool_id is not set under graph capture\n",
       "vllm-symm-mem-graph"},
      {"Last error:\n" + kRefused + "\n", ""},
      {Warn("init.cc:904", "Duplicate GPU detected : rank 0 and rank 1") +
           Warn("init.cc:491", kRefused) + Warn("init.cc:904", "Duplicate GPU detected : rank 2"),
       "duplicate-gpu no-memory-pools"},
  };
}

TEST(Explain, NamesEveryCauseAndGuessesAtNone) {
  // Only `doctor` can show these, and only `status` the first.
  std::set<std::string> named = {"rank-slow", "self-test-failed", "link-broken", "link-slow",
                                 "gpu-missing"};
  for (const auto& [log, causes] : Cases()) {
    EXPECT_EQ(Causes(log), causes) << log;
    named.insert(absl::StrReplaceAll(causes, {{"?", ""}}));
  }
  for (const CatalogueEntry& entry : kCatalogue) {
    const auto sample =
        ReadFile(SourcePath(absl::StrCat("tests/cli/explain/logs/", entry.id, ".log")), 1 << 20);
    if (sample.ok()) {
      EXPECT_THAT(Causes(*sample), testing::StartsWith(std::string(entry.id)));
    } else {
      EXPECT_THAT(named, testing::Contains(entry.id)) << "add the sample " << entry.id << ".log";
    }
  }
}

std::string Widen(const std::string& text, bool big_endian) {
  std::string wide;
  for (const char c : text) wide += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return wide;
}

std::vector<std::string> SavedForms(const std::string& log) {
  const std::string crlf = absl::StrReplaceAll(log, {{"\n", "\r\n"}});
  const std::string json = absl::StrReplaceAll(log, {{"\"", "\\\""}, {"/", "\\/"}});
  return {
      crlf,
      "\xFF\xFE" + Widen(crlf, false),
      Widen(log, true),
      absl::StrReplaceAll(log, {{"\n", "\r"}}),
      absl::StrReplaceAll(log, {{"\n", " [rank2]: "}}),
      absl::StrReplaceAll(log, {{"\n", "\n\x1B[1;36m(Worker pid=7)\x1B[0;0m "}}),
      absl::StrReplaceAll(log, {{"\n", "\n[pod/worker-0/main] 2026-01-01T10:00:00.5Z 3: "}}),
      absl::StrReplaceAll(log, {{"WARN", "\x1B[01;31m\x1B[KWARN\x1B[m\x1B[K"}}),
      absl::StrReplaceAll(log, {{" ", "\xC2\xA0"}, {"'", "\xE2\x80\x99"}}),
      absl::StrReplaceAll(log, {{" ", " \t "}}),
      absl::StrReplaceAll(log, {{"'operation not ", "'operation not\n  "}}),
      R"({"log":")" + absl::StrReplaceAll(json, {{"\n", "\\n"}}) + "\"}",
      // As Docker writes it.
      R"({"log":")" +
          absl::StrReplaceAll(json, {{"\n", "\\n\",\"stream\":\"stderr\"}\n{\"log\":\""},
                                     {"<", "\\u003c"},
                                     {">", "\\u003e"},
                                     {"WARN", "\\u001b[31mWARN\\u001b[0m"}}),
  };
}

TEST(Explain, ReadsLogsAsPeoplePasteThem) {
  for (const auto& [log, causes] : Cases()) {
    std::vector<std::string> forms = SavedForms(log);
    forms.push_back(absl::StrReplaceAll(log, {{"\n", log.starts_with("nccl-gate") ? " " : ""}}));
    for (const std::string& form : forms) {
      EXPECT_EQ(Causes(form, 7), causes) << testing::PrintToString(form);
    }
  }
}

TEST(Explain, ReadsTheSamplesAsPeopleSaveThem) {
  std::ifstream table(SourcePath("tests/cli/explain/logs/expected.tsv"));
  std::string file;
  std::string cause;
  ASSERT_TRUE(table >> file >> cause) << "the heading";
  while (table >> file >> cause) {
    const std::string log =
        DecodeSavedText(ReadFile(SourcePath("tests/cli/explain/logs/" + file), 1 << 20).value());
    const std::string answer = Causes(log);
    EXPECT_EQ(absl::StrReplaceAll(answer, {{"?", ""}}), cause == "-" ? "" : cause) << file;
    for (const std::string& form : SavedForms(log)) {
      EXPECT_EQ(Causes(form), answer) << testing::PrintToString(form);
    }
  }
}

std::string SuspectsOf(const std::string& log) {
  const Explanation explanation = ExplainText(log);
  EXPECT_THAT(explanation.findings, testing::IsEmpty()) << log;
  std::string text;
  for (const Cause cause : explanation.suspects.causes) absl::StrAppend(&text, cause->id, " ");
  return text + explanation.suspects.command;
}

TEST(Explain, ListsTheSuspectsThatFitTheCallTheErrorAndTheRelease) {
  using testing::Not;
  const std::string error = "RuntimeError: NCCL error: unhandled cuda error (run with ...)\n";
  const std::string in_init = "File \"pynccl_wrapper.py\", line 422, in ncclCommInitRank\n" + error;
  EXPECT_EQ(SuspectsOf("vLLM is using nccl==2.28.9\n" + in_init),
            "multicast-broken no-memory-pools cumem-host-broken vmm-broken nccl-gate doctor");
  EXPECT_THAT(SuspectsOf(error), HasSubstr("no-memory-pools"));
  for (const std::string& log : {Version("2.21.5") + in_init, Version("2.32.3") + in_init,
                                 kRepaired + in_init, "line 9, in ncclAllReduce\n" + error}) {
    EXPECT_THAT(SuspectsOf(log), Not(HasSubstr("no-memory-pools"))) << log;
  }
  EXPECT_THAT(SuspectsOf("Last error:\n" + kRefused), testing::StartsWith("no-memory-pools vmm-"));
  EXPECT_THAT(SuspectsOf("NCCL error: unhandled system error"),
              testing::MatchesRegex("shm-too-small .* NCCL_DEBUG=INFO COMMAND .*"));
  EXPECT_EQ(SuspectsOf(Info("Init COMPLETE")), "");
}

TEST(Explain, FindsAWarningWhereverReadsEnd) {
  for (size_t lines = 0; lines < 1500; lines += 13) {
    const std::string log =
        std::string(lines, '\n') + Warn("init.cc:491", kRefused) + std::string(2000, 'x');
    const Explanation explanation = ExplainText(log, 100);
    ASSERT_EQ(explanation.findings.size(), 1) << lines;
    EXPECT_EQ(explanation.findings[0].evidence.line, lines + 2);
    EXPECT_EQ(explanation.findings[0].evidence.text, "init.cc:491 NCCL WARN " + kRefused);
  }
}

TEST(Explain, IsNotCrowdedOutByOtherFailures) {
  std::string log;
  for (int i = 0; i < 2000; ++i) log += Warn("other.cc:" + std::to_string(i), kRefused);
  EXPECT_EQ(Causes(log + Warn("init.cc:491", kRefused)), "no-memory-pools");
}

TEST(Signatures, HaveKeysThatTheScannerCanHash) {
  for (const std::string_view phrase : DigestBuilder().Phrases()) {
    EXPECT_GE(phrase.size(), 8) << phrase;
  }
}

TEST(CauseOfWarning, NeedsWordsThatSufficeByThemselves) {
  EXPECT_EQ(CauseOfWarning("Cuda failure 'named symbol not found'"), Cause("library-unfit"));
  EXPECT_EQ(CauseOfWarning("Duplicate GPU detected : rank 0 and rank 1"), Cause("duplicate-gpu"));
  EXPECT_EQ(CauseOfWarning(kRefused), std::nullopt);
  EXPECT_EQ(CauseOfWarning("RMA/Socket : rma_socket requires GDRCopy"), std::nullopt);
  EXPECT_EQ(CauseOfWarning(""), std::nullopt);
  EXPECT_EQ(CauseOfWarning("Could not find NET with id 0"), std::nullopt);
  EXPECT_EQ(LikelyCauseOfWarning("Could not find NET with id 0", 22602), Cause("release-bug"));
  EXPECT_EQ(LikelyCauseOfWarning("Could not find NET with id 0", 22705), std::nullopt);
}

Completed RunExplain(std::vector<std::string> arguments, const std::string& input = "/dev/null") {
  arguments.insert(arguments.begin(), {BuildPath("bin/nccl-gate"), "explain"});
  return RunCommand({.argv = arguments, .input_file = input}, std::chrono::seconds(60)).value();
}

TEST(ExplainCommand, AnswersTheSamples) {
  std::ifstream table(SourcePath("tests/cli/explain/logs/expected.tsv"));
  std::string file;
  std::string cause;
  ASSERT_TRUE(table >> file >> cause) << "the heading";
  while (table >> file >> cause) {
    const std::string path = SourcePath("tests/cli/explain/logs/" + file);
    const Completed text = RunExplain({path});
    const Completed json = RunExplain({"--json"}, path);
    const bool known = cause != "-";
    EXPECT_EQ(text.status, known ? 0 : 1) << file;
    EXPECT_EQ(json.status, text.status) << file;
    EXPECT_THAT(text.output, known ? testing::Matcher<std::string>(testing::StartsWith(cause))
                                   : HasSubstr("NCCL_DEBUG=INFO"));
    EXPECT_THAT(json.output, HasSubstr(known ? "\"cause\": \"" + cause : "\"findings\": []"));
  }
}

TEST(ExplainCommand, RejectsWhatItCannotRead) {
  const Sandbox sandbox;
  for (const std::string& path :
       {sandbox.Path("missing"), sandbox.root(), sandbox.Write("log.gz", "\x1F\x8B\x08"),
        sandbox.Write("log.bz2", "BZh91AY")}) {
    const Completed result = RunExplain({path});
    EXPECT_EQ(result.status, 2);
    EXPECT_THAT(result.errors, HasSubstr(path));
    EXPECT_EQ(result.output, "");
  }
}

}  // namespace
}  // namespace nccl_gate::test
