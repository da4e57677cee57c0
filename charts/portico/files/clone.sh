#!/bin/sh
# Fetches the source into /workspace/source. The user's strings are only ever values of variables.
set -eu
export HOME=/workspace GIT_ALLOW_PROTOCOL=https:http:ssh:git GIT_TERMINAL_PROMPT=0
git init -q /workspace/source
cd /workspace/source
if [ -f /credentials/password ]; then
  # A submodule may be on any host, and only the source's own gets the password.
  origin=${SOURCE_URL#*://}
  origin=${origin%%/*}
  # shellcheck disable=SC2016
  helper='!f() { echo "username=$(cat /credentials/username)"; echo "password=$(cat /credentials/password)"; }; f'
  git config --global credential.helper "$helper"
fi
if [ -f /credentials/ssh-privatekey ]; then
  (umask 077 && { cat /credentials/ssh-privatekey && echo; } >/tmp/key)
  export GIT_SSH_COMMAND='ssh -i /tmp/key -o UserKnownHostsFile=/credentials/known_hosts -o StrictHostKeyChecking=yes'
fi
# A shortened commit, or a simple server, takes the whole history.
if git fetch -q --depth 1 -- "$SOURCE_URL" "$SOURCE_REVISION"; then
  git checkout -q FETCH_HEAD
else
  git fetch -q --update-head-ok -- "$SOURCE_URL" '+HEAD:refs/remotes/origin/HEAD' '+refs/heads/*:refs/heads/*' '+refs/tags/*:refs/tags/*'
  git checkout -q --force --detach "$(git rev-parse -q --verify "origin/$SOURCE_REVISION" || echo "$SOURCE_REVISION")" --
fi
{
  git log -1 --format='commitSha=%H%ncommitAuthor=%an'
  ! grep -qF "branch '$SOURCE_REVISION'" .git/FETCH_HEAD || echo "branchName=$SOURCE_REVISION"
} >/dev/termination-log
if [ -f .gitmodules ]; then
  if [ -f /credentials/password ]; then
    git config --global --unset credential.helper
    git config --global "credential.${SOURCE_URL%%://*}://${origin##*@}.helper" "$helper"
  fi
  # Relative URLs start from this one.
  git config remote.origin.url "$SOURCE_URL"
  # Many sources build without theirs, so a failure is only a warning.
  git submodule update -q --init --recursive ||
    echo "warning=a submodule could not be fetched, so its folder is empty" | tee -a /dev/termination-log
fi
