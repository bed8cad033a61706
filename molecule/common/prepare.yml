---
- name: Give the site a folder for its own keys
  hosts: all
  gather_facts: false
  tasks:
    - name: Make the folder
      ansible.builtin.file:
        path: /etc/apt/site-keys
        state: directory
        mode: "0755"
