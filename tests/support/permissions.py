"""Root may read and write any file, so a test of permissions would prove nothing."""

import os

_POWERS = "-dac_override,-dac_read_search,-fowner"
# The prefix of a command that the modes of files must hold back. It keeps its user, and so still owns the test's files.
UNPRIVILEGED = () if os.geteuid() else ("setpriv", f"--bounding-set={_POWERS}", f"--inh-caps={_POWERS}")
