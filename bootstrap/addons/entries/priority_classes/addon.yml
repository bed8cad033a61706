---
when: settings.gpu_priority_classes
