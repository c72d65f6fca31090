#!/bin/bash
# In the chroot: makes a source archive that builds with Debian's libraries, since Debian's has no third_party/.
set -euo pipefail
cd /work
python3 -m venv --without-pip --system-site-packages venv
echo /project/easyblocks > venv/lib/python3.13/site-packages/torchgate.pth
mkdir -p modules/OpenBLAS
echo 'setenv("EBROOTOPENBLAS", "/usr")' > modules/OpenBLAS/system.lua

rm -rf pytorch
mkdir pytorch
cd pytorch
tar xf ../pytorch_2.6.0+dfsg.orig.tar.xz --strip-components=1
tar xf ../pytorch_2.6.0+dfsg-*.debian.tar.xz
for patch in debian/patches/{0001,1020,1040,1050,1060,2100,2200}-*; do patch -p1 -s < "$patch"; done
# Debian installs versioned libraries in a system folder. A wheel has plain ones that find each other.
sed -i '/option(HAVE_SOVERSION/s/ON)/OFF)/' CMakeLists.txt
sed -i 's/set(CMAKE_INSTALL_RPATH "")/set(CMAKE_INSTALL_RPATH "$ORIGIN")/' cmake/Dependencies.cmake
sed -i '1i include(CheckFunctionExists)' cmake/Modules/FindBLAS.cmake
(cd torch/csrc/jit/serialization && flatc --cpp --gen-mutable --scoped-enums mobile_bytecode.fbs)
cd ..
tar cf pytorch-2.6.0-small.tar pytorch
rm -r pytorch
touch ready
