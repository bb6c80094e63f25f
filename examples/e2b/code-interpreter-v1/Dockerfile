# The template that E2B's code interpreter SDKs ask for: this machine's programs, and the usual data libraries.
# The machine's python3 needs pip.
#
#   arenite image build -t code-interpreter-v1 examples/e2b/code-interpreter-v1

FROM host
RUN python3 -m pip install --no-cache-dir numpy pandas matplotlib
