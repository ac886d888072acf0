MODULES = {"contract.fields": ["contract.settings"]}
