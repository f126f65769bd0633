"""Users' own credentials for Integrations, and Lark as a managed one."""
