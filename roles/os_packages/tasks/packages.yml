---
- name: Choose the kernel's and the stated packages
  ansible.builtin.set_fact:
    os_packages_package_set:
      packages: >-
        {{ ({'linux-image-' ~ os_kernel: '', 'linux-headers-' ~ os_kernel: ''} if os_kernel else {})
           | combine({'linux-modules-extra-' ~ os_kernel: ''}
                     if bootstrap_platform.os == 'ubuntu' and os_kernel is match('[56][.].*-generic') else {})
           | combine(dict(os_packages | list | zip(os_packages.values() | map('string')))) }}
