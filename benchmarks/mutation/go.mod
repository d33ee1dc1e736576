module pytest-yunikorn/mutation

go 1.25.0
