#!/bin/sh
# Builds the Dockerfile and pushes the image. The user's strings are only ever values of variables.
set -eu
cd -P "/workspace/source/$SOURCE_SUB_PATH"
case $PWD/ in
/workspace/source/*) ;;
*) echo "sourceSubPath leads out of the repository" && exit 1 ;;
esac
[ ! -f /credentials/.dockerconfigjson ] || export REGISTRY_AUTH_FILE=/credentials/.dockerconfigjson
if [ -n "$INSECURE_REGISTRIES" ]; then
  export CONTAINERS_REGISTRIES_CONF=/tmp/registries.conf
  for registry in $INSECURE_REGISTRIES; do
    printf '[[registry]]\nlocation = "%s"\ninsecure = true\n' "$registry"
  done >"$CONTAINERS_REGISTRIES_CONF"
fi
for name in $BUILD_ARGS; do
  set -- "$@" "--build-arg=$name=$(awk 'BEGIN { printf "%s", ENVIRON[ARGV[1]] }' "BUILD_ARG_$name")"
done
buildah --storage-driver vfs bud --isolation chroot --ulimit nofile=1024:1024 --ulimit nproc=1024:1024 \
  "$@" --file "./$DOCKERFILE" --tag localhost/built .
buildah --storage-driver vfs push --digestfile /tmp/digest localhost/built "docker://$IMAGE"
echo "digest=$(cat /tmp/digest)" >/dev/termination-log
