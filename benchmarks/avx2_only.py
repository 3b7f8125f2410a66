"""The benchmark `precision` on a newer x86 processor that is made to show AVX2 alone.

python -m benchmarks.avx2_only [MODEL[=MIN_COSINE]...] [--rounds 5]

Every library then runs its AVX2 kernels, on the real cores. An older processor has other caches and units, so
its ratios may differ. This needs Linux, a C compiler, and `cpuid_fault` among the processor's flags.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from partita.devices.hosted import timing

LIBRARY = "avx2_only.so"

if __name__ == "__main__":
    if not os.environ.get("LD_PRELOAD", "").endswith(LIBRARY):
        with tempfile.TemporaryDirectory() as folder:
            built = str(Path(folder, LIBRARY))
            subprocess.run(
                ["cc", "-shared", "-fPIC", "-o", built, Path(__file__).with_suffix(".c")], check=True
            )
            again = subprocess.run(
                [sys.executable, *sys.orig_argv[1:]], env=os.environ | {"LD_PRELOAD": built}
            )
        sys.exit(again.returncode)
    # The kernel's own list of features is not affected.
    shown = tuple(re.sub(r" (avx512|avx_vnni|amx)\w*", "", line) for line in timing.processor())
    timing.processor = lambda: shown
    from benchmarks.precision import main

    main()
