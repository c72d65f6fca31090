#!/bin/sh
folder=@ROOT@/out/tasks/torchgate-share-f256808c5d76-${1:-$SLURM_ARRAY_TASK_ID}
test -w "$folder/log" || exit 2
exec >> "$folder/log" 2>&1
echo "torchgate: task on $SLURMD_NODENAME"
for path in @ROOT@/tree @ROOT@/python/bin/python @EXECUTABLE@ @PACKAGE@/slurm/stage.py; do
    test -e "$path" && continue
    echo "$SLURMD_NODENAME cannot see $path. Put it on a shared file system, or name its folder with --stage"
    exit 2
done
exec @EXECUTABLE@ -I -c 'import sys; sys.path[:] = ["@SYS_PATH@"]; from torchgate import task; task.main()' "$folder" "$@"
