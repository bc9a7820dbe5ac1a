#!/bin/sh
# Runs kerngraph's GPU suite under each cap on the driver's version.
#
#   caps LOGS
#
# The caps run side by side, and then take turns for the tests that need the GPU to themselves. Each
# writes a log to the folder LOGS.
set -u

logs=${1:?usage: caps LOGS}
mkdir -p "$logs" || exit
caps="11.4 12.2 12.4 12.8"
alone="gpu_alone a_thousand_rounds every_kind"
# The suite has these random programs for each cap already.
skipped=$(printf -- '--skip=%s ' $alone programs_agree timers_count_exactly)

suite() {
    KERNGRAPH_DRIVER_CAP=$cap "$(dirname "$0")/test" "$@" 2>&1 || echo "the suite FAILED"
}

for cap in $caps; do
    suite $skipped >"$logs/$cap.log" &
done
wait

status=0
for cap in $caps; do
    suite $alone >>"$logs/$cap.log"
    awk -v cap="$cap" '
        /^[0-9]+ passed, [0-9]+ failed$/ { passed += $1; failed += $3 }
        /^the suite FAILED$/ { status = 1 }
        END { print cap ": " passed + 0 " passed, " failed + 0 " failed"; exit status }
    ' "$logs/$cap.log" || status=1
done
exit "$status"
