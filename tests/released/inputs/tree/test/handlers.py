def backends(name, folder, options):
    codes = [run_test(name, folder, options, env={**os.environ, "BACKEND": each}) for each in ("gloo", "mpi")]
    return max(codes)


CUSTOM_HANDLERS["test_backends"] = backends
