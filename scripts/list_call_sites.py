"""Print call_site_table.inc: where each NCCL release makes the CUDA calls that explain tells apart.

usage: list_call_sites.py NCCL_GIT_DIR [LIBNCCL...] > call_site_table.inc

Tagged releases are read from their source. For a release without a tag, name its x86-64 library,
whose debug information serves as well. A stripped library adds nothing.
"""

import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

OLDEST = 22105
FIRST_WITH_FUNCTION_NAMES = 23007
FILES = (
    "alloc.h allocator.cc cudawrap.cc dev_runtime.cc enqueue.cc init.cc linux.cc multicast.cc "
    "nvls.cc p2p.cc proxy.cc shm.cc shmutils.cc"
).split()
# These allocate ordinary memory too, so their name does not show that a multicast call failed.
MIXED_FUNCTIONS = ("nvlsAllocateMem", "tryRegisterBuffer")
CALLS = {
    "kPools": "cudaMemPool(?:Create|SetAttribute)|cudaMalloc(?:FromPool)?Async",
    "kPinning": "cudaHostRegister",
    "kLegacyIpc": "cudaIpc(?:Open|Get)MemHandle",
    "kMulticastCall": "cuMulticast(?:Create|AddDevice|BindMem|BindAddr|GetGranularity)",
    "kKernelSetup": "cudaFunc[GS]etAttributes?|cu(?:da)?LaunchKernel(?:ExC?)?",
    "kDeviceCuMem": "cuMem(?:Create|Map|SetAccess|AddressReserve|GetAllocationGranularity|"
    "ExportToShareableHandle|ImportFromShareableHandle)",
}
ANY_CALL = "|".join(CALLS.values())


class Call(NamedTuple):
    version: int
    file: str
    line: int
    function: str
    name: str

    def site(self) -> str | None:
        site = next(site for site, names in CALLS.items() if re.fullmatch(names, self.name))
        if site != "kDeviceCuMem":
            return site
        if self.file in ("nvls.cc", "multicast.cc", "dev_runtime.cc"):
            return None  # NCCL_CUMEM_ENABLE does not govern these.
        on_host = self.file in ("shm.cc", "cudawrap.cc") or re.search("Host|Shm", self.function)
        return "kHostCuMem" if on_host else site


def output(*command: str) -> str:
    return subprocess.check_output(command, text=True, errors="replace")


def version_code(text: str) -> int:
    major, minor, patch = map(int, re.findall(r"\d+", text)[:3])
    return major * 10000 + minor * 100 + patch


def calls_in_tag(git: tuple[str, ...], tag: str) -> Iterator[Call]:
    for path in output(*git, "ls-tree", "-r", "--name-only", tag, "src").split():
        if Path(path).name not in FILES:
            continue
        function, name = "", None
        for number, line in enumerate(output(*git, "show", f"{tag}:{path}").split("\n"), 1):
            if definition := re.match(r"[a-z][^(]*?(\w+)\(", line):
                function = definition[1]
            if call := re.search(rf"CHECK(?:GOTO)?\(({ANY_CALL})\(", line):
                name = call[1]
            # Compilers differ on which line of a long macro call they report.
            if name:
                yield Call(version_code(tag), Path(path).name, number, function, name)
            if ";" in line:
                name = None


def calls_in_library(path: str) -> Iterator[Call]:
    banner = re.search(rb"NCCL version ([\d.]+)\+cuda", Path(path).read_bytes())
    if banner is None:
        sys.exit(f"{path} is not NCCL")
    code = output("objdump", "--disassemble", "--no-show-raw-insn", "--section=.text", path)
    uses = re.findall(rf"^ +(\w+):.*<(?:pfn_)?({ANY_CALL})>$", code, re.MULTILINE)
    places = output("addr2line", "-fsCe", path, *(address for address, _ in uses)).splitlines()
    for (_, name), signature, place in zip(uses, places[::2], places[1::2], strict=True):
        file, line = place.split()[0].split(":")
        # cudawrap.cc takes the address of every function, which is no call.
        if file in FILES and file != "cudawrap.cc":
            function = re.split("[<(]", signature)[0].split()[-1]
            yield Call(version_code(banner[1].decode()), file, int(line), function, name)


def print_table(calls: list[Call]) -> None:
    releases = sorted({call.version for call in calls})
    lines: dict[tuple[str, str], dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    functions: dict[str, set[str]] = defaultdict(set)
    for call in calls:
        if site := call.site():
            lines[call.file, site][call.version].add(call.line)
            if call.version >= FIRST_WITH_FUNCTION_NAMES and call.function not in MIXED_FUNCTIONS:
                functions[site].add(call.function)

    print("// Written by list_call_sites.py.\n")
    print(f"constexpr int kReleases[] = {{{', '.join(map(str, releases))}}};\n")
    print("constexpr FunctionSite kFunctions[] = {")
    for site, names in sorted(functions.items()):
        print(f'    {{{site}, " {" ".join(sorted(names))} "}},')
    print("};\n\nconstexpr LineSite kLines[] = {")
    for (file, site), by_release in sorted(lines.items()):
        first = releases[0]
        for release, following in zip(releases, [*releases[1:], 0], strict=True):
            if by_release[release] == by_release[following]:
                first = first if by_release[release] else following
                continue
            if by_release[release]:
                numbers = " ".join(map(str, sorted(by_release[release])))
                print(f'    {{"{file}", {site}, {first}, {release}, " {numbers} "}},')
            first = following
    print("};")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    git = ("git", "-C", sys.argv[1])
    tags = [tag for tag in output(*git, "tag", "-l", "v2.*").split() if version_code(tag) >= OLDEST]
    calls = [call for tag in tags for call in calls_in_tag(git, tag)]
    print_table(calls + [call for path in sys.argv[2:] for call in calls_in_library(path)])


if __name__ == "__main__":
    main()
