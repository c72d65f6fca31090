import setuptools

setuptools.setup(name="torch", version="2.6.0", packages=setuptools.find_packages(include=["torch*"]))
