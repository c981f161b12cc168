# Sourced by the scripts that try the wheel. It builds $wheel, in a $scratch folder that is removed at the end.
uv="${UV:-uv}"
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'wait; rm -rf "$scratch"' EXIT
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

# uv builds the wheel from a source archive, which is thereby tried too.
"$uv" build -q --out-dir "$scratch/dist" "$root"
wheel="$(echo "$scratch"/dist/*.whl)"
cd "$scratch"

# Prints the path of a Python of this version: the one on PATH, or else one from conda-forge.
find_python() {
  if "python$1" -c 'import sys; print(sys.executable)' 2>/dev/null; then
    return
  fi
  if ! command -v micromamba >/dev/null; then
    echo "Python $1 is needed. Put python$1 on PATH, or micromamba." >&2
    return 1
  fi
  micromamba create -q -y -p "$scratch/python$1" --override-channels -c conda-forge "python=$1" >&2 || return
  echo "$scratch/python$1/bin/python"
}

# Trains on the demo for a moment with the environment in this folder, and checks that the model learned and was saved.
train() {
  "$1/bin/pgbm-digits" --workdir="$1/demo" --model=supervised-pgbm --pretrain_epochs=5 --epochs=2
  "$1/bin/python" - "$1/demo" <<'PYTHON'
import json, sys
import jax
from pgbm_jax import checkpoints

with open(f"{sys.argv[1]}/results.json") as file:
    error = json.load(file)["test_error"]
assert error < 40, f"The test error is {error}%, and guessing gives 90%."
assert checkpoints.load(f"{sys.argv[1]}/model").tree
print(f"Python {sys.version.split()[0]}, jax {jax.__version__}: {error:.1f}% test error")
PYTHON
}
