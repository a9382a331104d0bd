"""The time and memory of `aclnn check` on a 7B Llama, start-up included.

python -m benchmarks.checker
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LLAMA_7B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "float16",
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
}
RUNS = (["--platform", "910b"], ["--platform", "910b", "--backward"], ["--backward"])


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(LLAMA_7B))
        for options in RUNS:
            command = [sys.executable, "-m", "aclnn", "check", folder, "--tokens", "2048", *options]
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            megabytes = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
            print(
                f"{' '.join(options):28} exit {process.returncode}  {seconds:5.1f} s  "
                f"{usage.ru_utime + usage.ru_stime:5.1f} s of CPU  {megabytes:5.0f} MB"
            )


if __name__ == "__main__":
    main()
