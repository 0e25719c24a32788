# Usage, in the working directory: sh -c "$(cat snapshot.sh)" STORE [BASE]
# Without BASE, records the folder in STORE and prints its tree ID. With BASE, prints the changes since.
# The folder's own .git, and every setting, hook, attribute and ignore rule made since BASE, have no say.
set -eu
store=$0 base=${1:-} rules=.agentbench-ignore
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset $(env | sed -n 's/^\(GIT_[A-Z0-9_]*\)=.*/\1/p') XDG_CONFIG_HOME
export HOME="$scratch" GIT_CONFIG_NOSYSTEM=1
[ -n "$base" ] || git --git-dir=.git ls-files -z >"$scratch/tracked" 2>/dev/null || true

mkdir -p -m 700 "$store"
git init -q --bare --template= "$scratch/git"
export GIT_DIR="$scratch/git" GIT_WORK_TREE="$PWD" GIT_OBJECT_DIRECTORY="$store"
git config core.looseCompression 1
mkdir "$GIT_DIR/info"
echo '* -text -filter -ident -working-tree-encoding !eol !diff' >"$GIT_DIR/info/attributes"

if [ -n "$base" ]; then
    git read-tree "$base"
else
    find . -name .git -prune -o -name .gitignore -type f -print0 >>"$scratch/tracked"
    git update-index -z --add --remove --stdin <"$scratch/tracked"
    # A submodule counts as plain files.
    git ls-files -s | sed -n 's/^160000 [^\t]*\t//p' | git update-index --force-remove --stdin
fi

# The base's ignore rules, under a name of our own, and Gradle's output beside each build script.
git ls-files -z -- ':(glob)**/.gitignore' | xargs -0 -r sh -c '
    for file; do git cat-file blob ":./$file" 2>/dev/null >"./${file%.gitignore}$0" || true; done' "$rules" 2>/dev/null
find . -name .git -prune -o \( -name '*.gradle' -o -name '*.gradle.kts' \) \
    \( -name 'build.*' -o -name 'settings.*' \) -type f -exec sh -c '
    for file; do printf "\n/build/\n/.gradle/\n/.kotlin/\n/.cxx/\n" >>"${file%/*}/$0" || true; done' "$rules" {} +
git add -u

# Git looks inside a nested repository only if the index has a path there.
[ ! -f "$GIT_DIR/index" ] || cp "$GIT_DIR/index" "$scratch/index"
GIT_INDEX_FILE="$scratch/index" find . -mindepth 2 -name .git -prune -exec sh -c '
    for found; do
        folder=${found%/.git}
        git update-index --add --replace --cacheinfo 100644 "$(git hash-object /dev/null)" "${folder#./}/$0" || true
    done' "$rules" {} +
GIT_INDEX_FILE="$scratch/index" git ls-files -z -o --exclude="$rules" --exclude-per-directory="$rules" >"$scratch/new"
find . -name "$rules" -type f -exec rm -f {} +
git update-index -z --add --remove --replace --stdin <"$scratch/new"

tree=$(git write-tree)
if [ -n "$base" ]; then git diff-tree -p --binary --no-renames "$base" "$tree"; else echo "$tree"; fi
