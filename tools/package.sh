#!/usr/bin/env bash
# package.sh ROOT writes ROOT/build/quern_VERSION_ARCH.deb from what is built there. `./dev package` runs it.
set -euo pipefail

root=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/debian/quern
version=$("$root/build/quern" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
umask 022

DESTDIR=$tree cmake --install "$root/build" --prefix /usr --strip >/dev/null
gzip -9n "$tree/usr/share/man/man1/quern.1"
manual=$tree/usr/share/doc/quern
mkdir -p "$manual/include" "$tree/DEBIAN"
cp -r "$root"/{README.md,CONTRIBUTING.md,docs,examples} "$manual"
cp "$root/LICENSE" "$manual/copyright"
python3 "$root/tools/licences.py" "$root/build" "$manual/third-party"
# The manual links to these as they lie in a checkout.
ln -s copyright "$manual/LICENSE"
ln -sr "$tree/usr/include/quern" "$manual/include/quern"

# MPI is opened only under its launcher, so it is no dependency.
touch "$work/debian/control"
depends=$(cd "$work" && dpkg-shlibdeps -O "$tree/usr/bin/quern" "$(find "$tree" -name libquern.so.0)")
cat >"$tree/DEBIAN/control" <<END
Package: quern
Version: $version
Architecture: $architecture
Maintainer: The quern project
Installed-Size: $(du -sk "$tree/usr" | cut -f 1)
Depends: ${depends#*=}, ca-certificates
Suggests: openmpi-bin
Section: science
Priority: optional
Description: runs open language models on your own hardware
 A command line, a server and a C library for GGUF files and safetensors folders.
END
echo 'activate-noawait ldconfig' >"$tree/DEBIAN/triggers"
echo "libquern 0 quern (>= $version)" >"$tree/DEBIAN/shlibs"
(cd "$tree" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums)
dpkg-deb --root-owner-group --build "$tree" "$root/build/quern_${version}_$architecture.deb" >/dev/null
echo "$root/build/quern_${version}_$architecture.deb"
