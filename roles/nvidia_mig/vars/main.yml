---
_mig_script: /usr/local/sbin/bootstrap-mig
_mig_unit: /etc/systemd/system/bootstrap-mig.service
