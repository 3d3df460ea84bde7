#!/usr/bin/env bash
# Compiles the CPU kernels and their threads for 64-bit Arm, with warnings as errors. It runs nothing.
# Needs aarch64-linux-gnu-g++ (Debian's g++-aarch64-linux-gnu).
set -euo pipefail
cd "$(dirname "$0")/../csrc"
printf '%s\n' cpu/*.cpp threads.cpp |
  xargs -P "$(nproc)" -n 1 aarch64-linux-gnu-g++ -std=c++17 -O1 -Wall -Werror -Wno-missing-braces -I. \
    -DOPENVMR_ISA=kBaseline -ffp-contract=off -c -o /dev/null
echo "The kernels compile for aarch64."
