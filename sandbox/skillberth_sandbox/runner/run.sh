#!/bin/sh
# Process 1 of the sandbox container. It becomes the runner, on whatever Python the image has.
here=${0%/*}
start='import sys; sys.path.append(sys.argv.pop(1)); from runner.main import main; main(*sys.argv[1:])'
for python in python3 python /usr/local/bin/python3 /usr/bin/python3; do
  if "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
    exec "$python" -I -S -B -X utf8 -c "$start" "$here" "$@"
  fi
done
message="The sandbox image has no Python 3.9 or later on its PATH. Add python3 to it, or name another image in the SandboxProfile."
echo "$message" >&2
if [ -w /dev/termination-log ]; then echo "$message" >/dev/termination-log; fi
exit 127
