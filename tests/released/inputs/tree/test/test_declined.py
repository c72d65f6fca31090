print("nothing to test here")
