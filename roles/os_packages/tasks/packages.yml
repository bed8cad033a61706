---
# Headers bring a compiler with them. A host that builds no modules is spared both, inside its drain.
- name: Look for DKMS
  ansible.builtin.stat:
    path: /usr/sbin/dkms
    get_checksum: false
  register: os_packages_dkms
  when: os_kernel is truthy

# A kernel names its compiler only once it is installed, and by then its headers have started DKMS. Debian's headers
# depend on their compiler, and of Ubuntu's kernels only the HWE ones of 22.04 need another than the default.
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
