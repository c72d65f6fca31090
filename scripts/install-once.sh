#!/bin/bash
# Runs pip's command only once, into FOLDER, and fills each prefix with hard links to the result.
# eb installs a package twice, for the tests and for the module, and pip takes minutes for PyTorch.
# Usage: install-once.sh FOLDER PYTHON -m pip install --prefix=PREFIX ARGUMENT...
set -euo pipefail
folder=$1
shift
for argument; do
    [[ $argument != --prefix=* ]] || prefix=${argument#--prefix=}
done
if [ ! -d "$folder" ]; then
    rm -rf "$folder.partial"
    "${@/#--prefix=*/--prefix=$folder.partial}"
    mv "$folder.partial" "$folder"
fi
cp --archive --link "$folder/." "${prefix:?the command has no --prefix}"
