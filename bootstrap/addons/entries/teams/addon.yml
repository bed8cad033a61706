---
when: settings.teams
empties: true
