#!/usr/bin/env bash
# Builds against the installed torch with no network, then runs the CUDA tests, the application on stand-in models,
# compute-sanitizer and the CUDA benchmarks, and writes their tables to report.md. Gives up after 10 minutes.
# Usage: [PYTHON=python3] [DEVICE=cpu] tools/check_gpu.sh [folder for the logs]. DEVICE=cpu rehearses it with no GPU.
set -uo pipefail

logs=$(realpath -m "${1:-$(dirname "$0")/../build/check_gpu}")
cd "$(dirname "$0")/.." || exit 2
python=$(command -v "${PYTHON:-$([[ -x .venv/bin/python ]] && echo "$PWD/.venv/bin/python" || echo python3)}") ||
  { echo "Missing: Python. Name one with PYTHON=..." >&2; exit 2; }
PATH="$(dirname "$python"):$PATH:${CUDA_HOME:-/usr/local/cuda}/bin"
export PATH PYTHONPATH=".:python${PYTHONPATH:+:$PYTHONPATH}" HF_HUB_OFFLINE=1
deadline=590
if [[ ${DEVICE:=cuda} == cpu ]]; then
  export DEVICE OPENVMR_CUDA=0 CUDA_VISIBLE_DEVICES=
  programs=(c++ ninja) tests=(tests/ext/test_short_road.py) benchmarks=(call --threads 1)
else
  export OPENVMR_CUDA=1
  programs=(c++ nvcc ninja) tests=(tests/ext -k "cuda and not emulated") benchmarks=()
fi

missing=()
at_least() { [[ $(printf '%s\n' "$1" "$2" | sort -V | head -1) == "$2" ]]; }
for program in "${programs[@]}"; do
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
[[ -n $TORCH_CUDA_ARCH_LIST || $DEVICE == cpu ]] ||
  missing+=("a GPU that this torch can use (see nvidia-smi and torch.version.cuda)")
if ((${#missing[@]})); then
  printf 'Missing: %s\n' "${missing[@]}" >&2
  exit 2
fi

row() { echo "| $1 | $2 |" | tee -a "$logs/report.md"; }

# step NAME SECONDS COMMAND...: runs it for at most that long, and never past the deadline.
step() {
  local name=$1 limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS)) start=$SECONDS status=0
  shift 2
  timeout --kill-after 5 $((limit > 0 ? limit : 1)) "$@" >"$logs/$name.log" 2>&1 || status=$?
  case $status in
    0) row "$name" "passed in $((SECONDS - start)) s" ;;
    124) row "$name" "FAILED, out of time after $limit s" ;;
    *) row "$name" FAILED && tail -n 30 "$logs/$name.log" ;;
  esac
  return $status
}

mkdir -p "$logs"
echo "Logs are in $logs"
printf '| Check on %s | Result |\n|---|---|\n' "$DEVICE" >"$logs/report.md"
step build 150 "$python" setup.py build_ext --inplace || exit 1
step kernels 40 "$python" -c "
import openvmr_ext
info = openvmr_ext.kernel_info()
assert info['cpu'].startswith('SIMD') if '$DEVICE' == 'cpu' else info['cuda:0'].startswith('CUDA kernels'), info" || exit 1

failed=0
pytest=("$python" -m pytest -q -p no:cacheprovider)
step tests 150 "${pytest[@]}" "${tests[@]}" || failed=1
step application 180 "${pytest[@]}" -rA tests/app/test_on_device.py || failed=1
while read -r outcome part; do
  row "application: $part" "$outcome"
done < <(sed -En 's/^PASSED /passed /; s/^(passed|FAILED|ERROR) .*::test_([a-z]+).*/\1 \2/p' "$logs/application.log")

if [[ $DEVICE == cpu ]]; then
  row compute-sanitizer "not run"
elif command -v compute-sanitizer >/dev/null; then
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
  row compute-sanitizer "FAILED, not on PATH (it comes with the CUDA toolkit)"
  failed=1
fi

rm -f "$logs/ops.md"
step benchmarks $deadline "$python" -m benchmarks.ops "${benchmarks[@]}" --device "$DEVICE" --out "$logs" || failed=1
echo >>"$logs/report.md"
{ cat "$logs/ops.md" 2>/dev/null || grep '^|' "$logs/benchmarks.log"; } | tee -a "$logs/report.md"  # or the rows so far
echo "The tables for the docs are in $logs/report.md"
exit $failed
