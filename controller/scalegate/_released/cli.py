MODULES = {"cli.commands.plan": ["cli.plan_tables"]}
