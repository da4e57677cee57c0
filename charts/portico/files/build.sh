#!/bin/sh
# Builds the Dockerfile and pushes the image. The user's strings are only ever values of variables.
set -eu
cd -P "/workspace/source/$SOURCE_SUB_PATH"
case $PWD/ in
/workspace/source/*) ;;
*) echo "sourceSubPath leads out of the repository" && exit 1 ;;
esac
[ ! -f /credentials/.dockerconfigjson ] || export REGISTRY_AUTH_FILE=/credentials/.dockerconfigjson
# A short name means Docker Hub, as it does to Docker. The image's other settings, such as mirrors, are kept.
export CONTAINERS_REGISTRIES_CONF=/tmp/registries.conf
{
  echo 'unqualified-search-registries = ["docker.io"]'
  if [ -z "$INSECURE_REGISTRIES" ] && [ -f /etc/containers/registries.conf ]; then
    grep -v -e '^unqualified-search-registries' -e '^short-name-mode' /etc/containers/registries.conf || true
  fi
  for registry in $INSECURE_REGISTRIES; do
    printf '[[registry]]\nlocation = "%s"\ninsecure = true\n' "$registry"
  done
} >"$CONTAINERS_REGISTRIES_CONF"
# The names have only letters, digits and underscores, and the values are never evaluated.
for name in $BUILD_ARGS; do
  eval "set -- \"\$@\" \"--build-arg=$name=\$BUILD_ARG_$name\""
done
# A step may have as many open files as this container may, up to a point.
# shellcheck disable=SC3045
files=$(ulimit -Hn)
# Some programs go through every possible one.
[ "$files" -le 65536 ] || files=65536
buildah --storage-driver vfs bud --isolation chroot --ulimit "nofile=$files:$files" --ulimit nproc=1024:1024 \
  "$@" --file "./$DOCKERFILE" --tag localhost/built .
buildah --storage-driver vfs push --digestfile /tmp/digest localhost/built "docker://$IMAGE"
echo "digest=$(cat /tmp/digest)" >/dev/termination-log
