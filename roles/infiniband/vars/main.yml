---
_infiniband_modules: "{{ ['ib_ipoib'] if ipoib_addresses else [] }}"
_infiniband_modules_file: /etc/modules-load.d/bootstrap-infiniband.conf
_infiniband_manager: bootstrap-opensm.service
_infiniband_manager_file: /etc/systemd/system/{{ _infiniband_manager }}
