#!/bin/sh
# The long form of kerngraph's stress tests, as parts of which three run at a time.
#
#   stress LOGS [SECONDS [PATTERN]]
#
# Each part writes a log to the folder LOGS. Parts that have not ended after SECONDS are stopped, and
# are counted as neither passed nor failed. PATTERN chooses the parts whose names begin with a match.
set -u

if [ "${1:-}" = --part ]; then
    name=$2 binary=$3 filters=$(echo "$4" | tr , ' ')
    shift 4
    [ "$binary" = python ] || binary=kerngraph-test-$binary
    left=$((END - $(date +%s)))
    [ "$left" -gt 0 ] || { echo "unfinished $name"; exit; }
    env "$@" KERNGRAPH_STRESS_PROCESSES=1 KERNGRAPH_STRESS_PATIENCE=900 timeout "$left" \
        "$(dirname "$0")/tests/$binary" --ignored --nocapture $filters >"$LOGS/$name.log" 2>&1
    case $?,$(grep -cE '^test result: (ok|pytest)\. [1-9]' "$LOGS/$name.log") in
        0,1) echo "passed $name" ;;
        124,*) echo "unfinished $name" ;;
        *) echo "FAILED $name" ;;
    esac
    exit
fi

LOGS=${1:?usage: stress LOGS [SECONDS [PATTERN]]}
END=$(($(date +%s) + ${2:-3600}))
export LOGS END
mkdir -p "$LOGS" || exit
S=KERNGRAPH_STRESS

# A name, a test binary, its filters and its variables.
parts() {
    echo "endurance stress endurance ${S}_RUNS=1000000"
    echo "recordings python many_recordings ${S}_RECORDINGS=10000"
    echo "fusion fusion programs_agree KERNGRAPH_FUSION_SEED=1000000 KERNGRAPH_FUSION_COUNT=5000"
    echo "threads stress threads ${S}_SECONDS=60"
    echo "compilers stress compiled ${S}_BUILDS=3 ${S}_SANITIZE=1"
    echo "faults-and-sanitizer stress faults,sanitizer,refusals,each_part"
    for part in $(seq 0 16); do
        echo "failures-$part stress each_call ${S}_FIRST=$part ${S}_STRIDE=17"
        echo "drops-$part stress drops ${S}_FIRST=$part ${S}_STRIDE=17"
        [ "$part" -gt 0 ] || for seed in $(seq 1000000 2500 1017500); do
            echo "random-$seed random every_kind KERNGRAPH_RANDOM_SEED=$seed KERNGRAPH_RANDOM_COUNT=2500"
        done
    done
    echo "scratch stress scratch ${S}_SECONDS=30"
    echo "short-loops stress short_loops ${S}_SECONDS=30"
    for habit in $(seq 0 6); do
        echo "habit-$habit stress habits ${S}_HABIT=$habit ${S}_SECONDS=30"
    done
}

chosen=$(parts | grep -E "^(${3:-.})") || { echo "no part's name begins with ${3:-}" >&2; exit 2; }
echo "$chosen" | xargs -L 1 -P 3 sh "$0" --part | tee "$LOGS/summary"
cut -d ' ' -f 1 "$LOGS/summary" | sort | uniq -c
! grep -q '^FAILED' "$LOGS/summary"
