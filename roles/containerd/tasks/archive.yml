---
# containerd cannot run containers without its shim. If the shim is missing, this task prints no version, so the release
# is installed again.
- name: Read the version of the installed release
  ansible.builtin.shell: test -s /usr/local/bin/containerd-shim-runc-v2 && /usr/local/bin/containerd --version || true
  register: containerd_release_version
  check_mode: false
  changed_when: false

- name: Replace the installed release
  when: >-
    containerd_release_version.stdout | regex_findall(' v?([0-9]+[.][0-9]+[.][0-9]+)')
    | first | default('') != _containerd_version
  block:
    # In check mode this task reports the change, because the tasks that install the release are skipped.
    - name: Download containerd's release
      archive_download:
        url: "{{ _containerd_archive_url }}"
        sha256: "{{ _containerd_archive_sha256 }}"
        dest: "{{ _containerd_scratch_dir }}/{{ _containerd_archive }}"
        proxy: "{{ _proxy }}"
        hint: Check the mirror. For an archive of your own making, set containerd_archive_sha256.
      register: containerd_download
      changed_when: ansible_check_mode

    # `unarchive` reads an archive three times, and would decompress it each time.
    - name: Decompress the archive
      ansible.builtin.command:
        argv: [gzip, --decompress, --force, --, "{{ _containerd_scratch_dir }}/{{ _containerd_archive }}"]
      changed_when: false
      when: not ansible_check_mode

    - name: Extract the archive into a scratch folder
      ansible.builtin.unarchive:
        src: "{{ _containerd_scratch_dir }}/{{ _containerd_archive | splitext | first }}"
        dest: "{{ _containerd_scratch_dir }}"
        remote_src: true
        extra_opts: [--no-same-owner]
        mode: "0755"
        list_files: true
      register: containerd_extracted
      changed_when: false
      when: not ansible_check_mode

    # `mv` replaces each program in one step, which is safe while the old program runs. The copy module is not used
    # because it leaves the new file open, and under Mitogen the program then fails with "Text file busy". The
    # containerd program itself is moved last, because the next run reads only its version to decide whether the whole
    # release is installed.
    - name: Unpack containerd's release
      ansible.builtin.command:
        argv: >-
          {{ ['mv', '--force', '--target-directory=/usr/local/bin', '--']
             + _containerd_extracted_paths | reject('search', '/$|/containerd$') | list
             + _containerd_extracted_paths | select('search', '/containerd$') | list }}
      changed_when: true
      when: not ansible_check_mode

- name: Remove the scratch folder
  ansible.builtin.file:
    path: "{{ _containerd_scratch_dir }}"
    state: absent
  changed_when: false

- name: Write containerd's unit
  ansible.builtin.copy:
    src: containerd.service
    dest: /etc/systemd/system/containerd.service
    mode: "0644"
