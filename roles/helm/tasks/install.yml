---
- name: Extract the archive into a scratch folder
  ansible.builtin.unarchive:
    src: "{{ _helm_scratch_dir }}/{{ _helm_archive }}"
    dest: "{{ _helm_scratch_dir }}"
    remote_src: true
    extra_opts: [--no-same-owner]
    mode: "0755"
    list_files: true
  register: helm_extracted
  changed_when: false

- name: Check that the archive has the program
  ansible.builtin.assert:
    that: _helm_extracted_programs is truthy
    fail_msg: "{{ _helm_archive }} holds no program named helm. Check helm_repository."
    quiet: true

# A rename replaces the program in one step, so a killed run leaves no partial program. The copy module is not used
# because it leaves the new file open, and under Mitogen the program then fails with "Text file busy".
- name: Install Helm
  ansible.builtin.command:
    argv: [mv, --force, --, "{{ _helm_scratch_dir }}/{{ _helm_extracted_programs | first }}", "{{ _helm_program }}"]
  changed_when: true

- name: Look for a helm command of the site's own
  ansible.builtin.stat:
    path: /usr/local/bin/helm
    get_checksum: false
  register: helm_command

- name: Link the helm command
  ansible.builtin.file:
    src: "{{ _helm_program }}"
    dest: /usr/local/bin/helm
    state: link
    follow: false
  when: not helm_command.stat.exists
