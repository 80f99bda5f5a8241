pytest_plugins = ["causalcheck.fixtures.plugin"]
