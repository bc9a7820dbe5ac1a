#!/bin/sh
# Runs the GPU tests of the wheel, and reports as a Rust test program does. Arguments that are not
# options choose tests by name, and --skip=NAME leaves tests out. It needs python3 with pip, pytest,
# NumPy, PyTorch, Triton, transformers, CuPy and numba-cuda.
set -u
# Other packages' plugins can take seconds to load.
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1

here=$(dirname "$0")/../python
site=$(mktemp -d) || exit 1
trap 'rm -rf "$site"' EXIT
names=
skipped=
for word in "$@"; do
    case $word in
        --skip=*) skipped="$skipped and not ${word#--skip=}" ;;
        -*) ;;
        *) names="${names:+$names or }$word" ;;
    esac
done

python3 -m pip install --quiet --no-index --no-deps --target "$site" "$here"/*.whl || exit 1
export PATH="$site/bin:$PATH" PYTHONPATH="$site${PYTHONPATH:+:$PYTHONPATH}"
# The report is shown as it comes, so that a test that hangs can be told.
{
    python3 -u -m pytest "$here/tests" --gpu -m gpu -k "(${names:-test_})$skipped" --verbose --color=no 2>&1
    echo $? >"$site/status"
} | tee "$site/log"
status=$(cat "$site/status")

# pytest exits with 1 if tests fail, and with 5 if none was chosen.
[ "$status" -le 1 ] || [ "$status" -eq 5 ] || exit "$status"
count() {
    tail -n 1 "$site/log" | grep -oE "[0-9]+ ($1)" | awk '{ sum += $1 } END { print sum + 0 }'
}
echo "test result: pytest. $(count passed) passed; $(count 'failed|error|skipped') failed;"
[ "$status" -ne 1 ]
