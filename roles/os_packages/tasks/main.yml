---
- name: Choose the packages
  ansible.builtin.import_tasks: packages.yml

- name: Install the packages
  package_sets:
    sets: ["{{ os_packages_package_set }}"]
    proxy: "{{ _proxy }}"
    lock_timeout: "{{ dpkg_lock_timeout }}"

- name: Change the kernel
  when: os_kernel is truthy
  block:
    - name: Build the kernel's modules and make it the default
      boot_kernel:
        release: "{{ os_kernel }}"
      register: os_packages_kernel

    - name: Reboot into the kernel
      ansible.builtin.reboot:
        reboot_timeout: "{{ reboot_timeout }}"
      when: os_packages_kernel.needs_reboot

    - name: Check that the kernel runs
      ansible.builtin.command:
        argv: [uname, --kernel-release]
      register: os_packages_running
      changed_when: false
      failed_when: not ansible_check_mode and os_packages_running.stdout != os_kernel

- name: Leave a receipt
  receipt:
    role: os_packages
    stamps: "{{ bootstrap_receipts }}"
    packages: "{{ os_packages_package_set.packages }}"
    facts: "{{ {'the running kernel': os_kernel} if os_kernel else {} }}"
