#!/usr/bin/env bash
# Builds against the installed torch with no network, then runs the CUDA tests, compute-sanitizer and the CUDA
# benchmarks. Gives up after 8 minutes. Usage: [PYTHON=python3] tools/check_gpu.sh [folder for the logs]
set -uo pipefail

logs=$(realpath -m "${1:-$(dirname "$0")/../build/check_gpu}")
cd "$(dirname "$0")/.." || exit 2
python=$(command -v "${PYTHON:-$([[ -x .venv/bin/python ]] && echo "$PWD/.venv/bin/python" || echo python3)}") ||
  { echo "Missing: Python. Name one with PYTHON=..." >&2; exit 2; }
PATH="$(dirname "$python"):$PATH:${CUDA_HOME:-/usr/local/cuda}/bin"
export PATH PYTHONPATH=".:python${PYTHONPATH:+:$PYTHONPATH}" OPENVMR_CUDA=1
deadline=470

missing=()
at_least() { [[ $(printf '%s\n' "$1" "$2" | sort -V | head -1) == "$2" ]]; }
for program in c++ nvcc ninja; do
  command -v "$program" >/dev/null || missing+=("$program on PATH")
done
at_least "$(cmake --version 2>/dev/null | awk 'NR == 1 {print $3}')" 3.24 || missing+=("cmake 3.24 or later on PATH")
for requirement in torch:2.6 numpy:1 pytest:7 pybind11:2.12 setuptools:77; do
  name=${requirement%:*} version=${requirement#*:}
  at_least "$("$python" -c "from importlib.metadata import version; print(version('$name'))" 2>/dev/null)" "$version" ||
    missing+=("the package $name, $version or later, in $python")
done
"$python" -c "import os, sysconfig; os.stat(sysconfig.get_path('include') + '/Python.h')" 2>/dev/null ||
  missing+=("Python's headers (python3-dev)")
# Building only for the GPUs at hand is quicker.
TORCH_CUDA_ARCH_LIST=$("$python" -c "
from torch import cuda
print(*{'%d.%d' % cuda.get_device_capability(index) for index in range(cuda.device_count())})" 2>/dev/null)
export TORCH_CUDA_ARCH_LIST
[[ -n $TORCH_CUDA_ARCH_LIST ]] || missing+=("a GPU that this torch can use (see nvidia-smi and torch.version.cuda)")
if ((${#missing[@]})); then
  printf 'Missing: %s\n' "${missing[@]}" >&2
  exit 2
fi

# step NAME SECONDS COMMAND...: runs it for at most that long, and never past the deadline.
step() {
  local name=$1 limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS)) start=$SECONDS status=0
  shift 2
  timeout --kill-after 5 $((limit > 0 ? limit : 1)) "$@" >"$logs/$name.log" 2>&1 || status=$?
  case $status in
    0) echo "$name: passed in $((SECONDS - start)) s" ;;
    124) echo "$name: FAILED, out of time after $limit s" ;;
    *) echo "$name: FAILED"$'\n'"$(tail -n 30 "$logs/$name.log")" ;;
  esac
  return $status
}

mkdir -p "$logs"
echo "Logs are in $logs"
step build 150 "$python" setup.py build_ext --inplace || exit 1
step kernels 40 "$python" -c "
import openvmr_ext
info = openvmr_ext.kernel_info()
assert info['cuda:0'].startswith('CUDA kernels'), info" || exit 1

failed=0
pytest=("$python" -m pytest -q -p no:cacheprovider)
step tests 150 "${pytest[@]}" tests/ext -k "cuda and not emulated" || failed=1

if command -v compute-sanitizer >/dev/null; then
  jobs=()
  for tool in memcheck racecheck initcheck synccheck; do
    # initcheck must also see what torch's kernels write. Without torch's cache, each tensor has its own bounds.
    only_ours=$([[ $tool == initcheck ]] || echo --kernel-name kns=openvmr)
    # shellcheck disable=SC2086
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 step $tool 100 \
      compute-sanitizer --tool $tool --error-exitcode 1 --report-api-errors no $only_ours \
      "${pytest[@]}" tests/ext/test_cuda.py -k "every_kernel and not emulated" &
    jobs+=($!)
  done
  for job in "${jobs[@]}"; do wait "$job" || failed=1; done
else
  echo "compute-sanitizer: FAILED, not on PATH (it comes with the CUDA toolkit)"
  failed=1
fi

step benchmarks $deadline "$python" -m benchmarks.ops --device cuda --out "$logs" || failed=1
grep '^|' "$logs/benchmarks.log"  # the rows so far, even if time ran out
exit $failed
