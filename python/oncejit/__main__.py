"""The `oncejit` command, with the compilers that the package uses, so that both make the same keys."""

import os
import signal
import sys
from pathlib import Path

from oncejit._nvrtc import installed_hiprtc, installed_nvrtc


def main() -> None:
    if nvrtc := installed_nvrtc():
        os.environ["ONCEJIT_NVRTC"] = str(nvrtc)
    if hiprtc := installed_hiprtc():
        os.environ["ONCEJIT_HIPRTC"] = str(hiprtc)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    os.execv(Path(__file__).parent / "bin/oncejit", ["oncejit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
