#!/bin/sh
# apt and dpkg run this before they change anything in the `host` image.
set -eu
database=/var/lib/dpkg

# It installs into another root.
[ -z "${DPKG_ROOT:-}" ] || exit 0

if [ ! -e $database/host-info/dpkg.list ] || [ "$(stat -c %u /usr/bin/dpkg)" != 0 ]; then
    echo 'arenite: apt cannot change the `host` image here. That needs a Debian or Ubuntu host, Arenite running as root,' \
        'and the native or gvisor back end. Use an image such as debian:12 instead, with --image or as a template.' >&2
    exit 100
fi

# The rest is done once, before the first package is installed. dpkg itself refuses a user who is not root.
[ "${1:-}" = prepare ] && [ -w $database ] || exit 0
[ -L $database/info ] || [ ! -e $database/info ] || exit 0

# Packages count on Debian's system accounts, and on the folders of the packages that they depend on.
env -u DEBIAN_HAS_FRONTEND update-passwd > /dev/null
cat $database/host-info/*.list | grep -E '^/(etc|var)/' |
    sed -E '\,^/var/(cache|lib|log|spool)/[^/.]+$,!s,/[^/]*$,,' | sort -u | xargs -d '\n' mkdir -p 2> /dev/null || true

# dpkg replaces a record by renaming a new one over it, so links to the host's will do.
rm -rf $database/info.new
cp -rs $database/host-info $database/info.new
rm -f $database/info
mv $database/info.new $database/info
