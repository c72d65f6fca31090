import os
import setuptools

os.makedirs("build/bin", exist_ok=True)
with open("build/bin/tool", "w") as file:
    file.write("made by the build\n")
setuptools.setup(name="torch", version="2.6.0", packages=setuptools.find_packages(include=["torch*"]))
