---
# Kernel headers pull in a compiler, and installing both lengthens the drain. Only a host with DKMS needs them.
- name: Look for DKMS
  ansible.builtin.stat:
    path: /usr/sbin/dkms
    get_checksum: false
  register: os_packages_dkms
  when: os_kernel is truthy

# gcc-12 is named here because the compiler that a kernel needs can be read only after the kernel is installed, and by
# then its headers have started the DKMS build. Only the HWE kernels of Ubuntu 22.04 need this: Ubuntu's other kernels
# use the default compiler, and Debian's headers depend on the right one.
- name: Choose the kernel's and the stated packages
  ansible.builtin.set_fact:
    os_packages_package_set:
      packages: >-
        {{ ({'linux-image-' ~ os_kernel: ''} if os_kernel else {})
           | combine({'linux-headers-' ~ os_kernel: ''} if os_kernel and os_packages_dkms.stat.exists else {})
           | combine({'linux-modules-extra-' ~ os_kernel: ''}
                     if bootstrap_platform.os == 'ubuntu' and os_kernel is match('[56][.].*-generic') else {})
           | combine({'gcc-12': ''}
                     if bootstrap_platform.codename == 'jammy' and os_kernel is match('5[.]19[.]|6[.]')
                     and os_packages_dkms.stat.exists else {})
           | combine(dict(os_packages | list | zip(os_packages.values() | map('string')))) }}
