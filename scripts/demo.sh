#!/bin/bash
# Has eb install PyTorch 2.6.0 through torchgate, with the quick profile, and loads the module.
# Usage: demo.sh FOLDER FOLDER_OF_ARCHIVES
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
work=$(realpath -m "$1")
bin=$root/.venv/bin
PYTHON=${PYTHON:-python3}

missing() { echo "Missing: $*" >&2; exit 2; }
mkdir -p "$work/sources" "$work/tmp"
"$PYTHON" -c 'import sys; sys.exit(sys.version_info >= (3, 14))' ||
    missing "a Python from 3.9 to 3.13, which PyTorch 2.6.0 has wheels for. To choose one: make demo PYTHON=..."
for program in patch tar xz c++; do command -v $program >/dev/null || missing "the program $program"; done
[ "$(df --output=avail -k "$work" | tail -1)" -gt 12000000 ] || missing "12 GB of free space in $work"
LMOD_CMD=$("$root/scripts/lmod.sh" "$work")
export LMOD_CMD

options=(--prefix="$work" --tmpdir="$work/tmp" --rebuild --try-amend=test_profile=quick)
[ "$(id -u)" != 0 ] || options+=(--allow-use-as-root-and-accept-consequences)
easyconfig=$work/PyTorch-2.6.0-wheel.eb
cp "$root/easyconfigs/PyTorch-2.6.0-wheel.eb" "$easyconfig"
archive=$("$bin/python" "$root/scripts/fetch.py" archive "$2")
ln -sf "$archive" "$work/sources/"
sed -i "s/^sources = .*/sources = ['${archive##*/}']/" "$easyconfig"  # --try-amend cannot give a list of one

# Under the SYSTEM toolchain the first Python on the PATH is the tested one. It should not see eb's packages.
"$PYTHON" -m venv "$work/python"
export PATH=$work/python/bin:$PATH EB_PYTHON=$bin/python
"$bin/eb" "$easyconfig" --use-entrypoints "${options[@]}"

eval "$(MODULEPATH=$work/modules/all "$LMOD_CMD" bash load PyTorch/2.6.0-wheel)"
python -c 'import torch; print("The module loads: torch", torch.__version__, "from", torch.__path__[0])'
echo "To use it: source $work/python/bin/activate; module use $work/modules/all; module load PyTorch"
