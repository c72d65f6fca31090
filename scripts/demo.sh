#!/bin/bash
# Has eb install PyTorch 2.6.0 through torchgate, with the quick profile, and loads the module.
# Usage: demo.sh FOLDER FOLDER_OF_ARCHIVES
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
work=$(realpath -m "$1")
bin=$root/.venv/bin
PYTHON=${PYTHON:-python3}

missing() { echo "Missing: $*" >&2; exit 2; }
say() { printf '== demo [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"; }

# Copies its input, and says so whenever that has been silent for 30 seconds.
show_life() {
    local line status
    while true; do
        status=0
        IFS= read -r -t 30 line || status=$?
        if [ $status = 0 ]; then
            printf '%s\n' "$line"
            continue
        fi
        [ -z "$line" ] || printf '%s\n' "$line"
        [ $status -gt 128 ] || return 0  # the end of the input, and no timeout
        say "still working"
    done
}

mkdir -p "$work/sources" "$work/tmp"
"$PYTHON" -c 'import sys; sys.exit(sys.version_info >= (3, 14))' ||
    missing "a Python from 3.9 to 3.13, which PyTorch 2.6.0 has wheels for. To choose one: make demo PYTHON=..."
for program in patch tar xz c++; do command -v $program >/dev/null || missing "the program $program"; done
[ "$(df --output=avail -k "$work" | tail -1)" -gt 12000000 ] || missing "12 GB of free space in $work"
say "Step 1 of 3: fetch Lmod and PyTorch's sources, which have the tests"
LMOD_CMD=$("$root/scripts/lmod.sh" "$work")
export LMOD_CMD

options=(--prefix="$work" --tmpdir="$work/tmp" --rebuild --try-amend=test_profile=quick --output-style=basic --disable-trace)
[ "$(id -u)" != 0 ] || options+=(--allow-use-as-root-and-accept-consequences)
easyconfig=$work/PyTorch-2.6.0-wheel.eb
cp "$root/easyconfigs/PyTorch-2.6.0-wheel.eb" "$easyconfig"
{ "$bin/python" "$root/scripts/fetch.py" archive "$2" >"$work/archive.txt"; } 2>&1 | show_life
archive=$(<"$work/archive.txt")
ln -sf "$archive" "$work/sources/"
sed -i "s/^sources = .*/sources = ['${archive##*/}']/" "$easyconfig"  # --try-amend cannot give a list of one
rm -rf "$work/wheel"
echo "preinstallopts = '''\"$root/scripts/install-once.sh\" \"$work/wheel\" '''" >>"$easyconfig"

# Under the SYSTEM toolchain the first Python on the PATH is the tested one. It should not see eb's packages.
"$PYTHON" -m venv "$work/python"
export PATH=$work/python/bin:$PATH EB_PYTHON=$bin/python
say "Step 2 of 3: eb installs the wheel, runs the quick profile and the smoke checks, and writes a module"
PYTHONUNBUFFERED=1 "$bin/eb" "$easyconfig" --use-entrypoints "${options[@]}" 2>&1 | show_life
rm -rf "$work/wheel"

say "Step 3 of 3: load the module"
eval "$(MODULEPATH=$work/modules/all "$LMOD_CMD" bash load PyTorch/2.6.0-wheel)"
python -c 'import torch; print("The module loads: torch", torch.__version__, "from", torch.__path__[0])'

say "Done. Next, load the module in your own shell:"
cat <<END

    export PATH=$(printf %q "$work/python/bin:$bin"):\$PATH
    eval "\$(MODULEPATH=$(printf %q "$work/modules/all") $(printf %q "$LMOD_CMD") bash load PyTorch)"

Then try these:

    torchgate report \$EBROOTPYTORCH                                # the summary again
    torchgate report \$EBROOTPYTORCH --format html > results.html   # a page with every test
    torchgate verify --suite test_indexing                         # test the module again
    torchgate smoke                                                # check its BLAS, threads and speed
END
