#!/bin/sh
# Installs a function's dependencies, in its runtime's image. The files in /plan say what is needed.
set -eu
cd "/workspace/source/$SOURCE_SUB_PATH"
export HOME=/tmp

install_python() {
  [ ! -f /plan/reused ] || return 0
  if [ -f requirements.txt ]; then
    # An editable package would point to where the source is now, and not to where the image has it.
    sed -E 's/^[[:space:]]*(-e|--editable)[[:space:]=]+(\.|\/)/\2/' requirements.txt >.portico-requirements.txt
    set -- --requirement .portico-requirements.txt
  elif [ -f pyproject.toml ]; then
    python3 -c 'import tomllib
project = tomllib.loads(open("pyproject.toml", encoding="utf-8-sig").read()).get("project", {})
if not project or "dependencies" in project.get("dynamic", []):
    raise SystemExit("pyproject.toml does not list the dependencies under [project]. List them there, or in requirements.txt")
print(*project.get("dependencies", []), sep="\n")' >/tmp/requirements.txt
    set -- --requirement /tmp/requirements.txt
  fi
  [ ! -f /plan/framework ] || set -- "$@" functions-framework
  python3 -m venv --without-pip /opt/function
  # With this set, compiled modules stay valid although the layer does not keep the files' times.
  export SOURCE_DATE_EPOCH=315532801
  [ $# = 0 ] || python3 -m pip --python /opt/function install --no-cache-dir --no-input --disable-pip-version-check "$@"
  rm -f .portico-requirements.txt
}

install_node() {
  export npm_config_audit=false npm_config_fund=false npm_config_update_notifier=false
  [ -f package.json ] || echo '{}' >package.json
  action=install
  if [ -f package-lock.json ] || [ -f npm-shrinkwrap.json ]; then
    action=ci
  elif [ -f pnpm-lock.yaml ] || [ -f bun.lock ]; then
    echo "warning=npm does not read this lock file, so versions may differ. Add package-lock.json" | tee /dev/termination-log
  fi
  if [ -f /plan/build-scripts ]; then
    npm "$action" --include=dev
    npm run build --if-present
    npm prune --omit=dev
  elif [ ! -f /plan/reused ]; then
    npm "$action" --omit=dev
  fi
  if [ -f /plan/framework ] && [ ! -f /plan/reused ] && [ ! -d node_modules/@google-cloud/functions-framework ]; then
    # npm would leave it out if it were among the development dependencies. The code's own package.json stays as it is.
    cp package.json /tmp/package.json
    npm pkg delete 'devDependencies[@google-cloud/functions-framework]'
    npm install --no-save --ignore-scripts --omit=dev @google-cloud/functions-framework@5
    cp /tmp/package.json package.json
  fi
}

install_go() {
  export CGO_ENABLED="${CGO_ENABLED:-0}" GOPATH=/tmp/go
  package=.
  if [ -f /plan/main.go ]; then
    package=$(mktemp -d ./portico-main-XXXXXX)
    cp /plan/main.go "$package"
  fi
  # The generated program may need sums that go.sum lacks.
  [ -d vendor ] || [ -f "$(go env GOWORK)" ] || set -- -mod=mod
  go build "$@" -trimpath -buildvcs=false -ldflags='-s -w' -o /opt/function/server "$package"
  [ "$package" = . ] || rm -r "$package"
}

# The names have only letters, digits and underscores, and the values are never evaluated.
installer=install_$RUNTIME
for name in $BUILD_ARGS; do
  eval "export $name=\"\$BUILD_ARG_$name\""
done
"$installer"
