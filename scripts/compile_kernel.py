"""Compiles a CUDA source to PTX with NVRTC, and writes a C++ file that defines it as a string."""

import argparse
import ctypes
import sys
from pathlib import Path

# Any GPU from Volta on can run PTX for this architecture.
OPTIONS = ["--gpu-architecture=compute_70", "--std=c++17", "--device-as-default-execution-space"]


def read_text(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{what}"](program, text)
    return text.value.decode()


def compile_to_ptx(libraries: Path, source: Path, include: Path) -> str:
    # NVRTC opens its second library by name, and would not find it beside itself.
    ctypes.CDLL(str(next(libraries.glob("libnvrtc-builtins.so.*"))))
    nvrtc = ctypes.CDLL(str(next(libraries.glob("libnvrtc.so.*"))))
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None
    )
    options = [option.encode() for option in (*OPTIONS, f"--include-path={include}")]
    failed = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*options)
    )
    sys.stderr.write(read_text(nvrtc, program, "ProgramLog"))
    if failed:
        sys.exit(f"NVRTC could not compile {source}")
    return read_text(nvrtc, program, "PTX")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", type=Path, help="the folder with libnvrtc.so")
    parser.add_argument("source", type=Path)
    parser.add_argument("include", type=Path, help="the root of the source's includes")
    parser.add_argument("name", help="of the string, in the namespace nccl_gate::allreduce")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    ptx = compile_to_ptx(arguments.libraries, arguments.source, arguments.include)
    arguments.output.write_text(
        "namespace nccl_gate::allreduce {\n"
        f'extern const char {arguments.name}[] = R"ptx({ptx})ptx";\n'
        "}\n"
    )


if __name__ == "__main__":
    main()
