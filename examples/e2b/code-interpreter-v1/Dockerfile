# The template that E2B's code interpreter SDKs ask for: this machine's programs, IPython and the usual data libraries.
# The machine's python3 needs venv, which on Debian is the package python3-venv.
#
#   arenite image build -t code-interpreter-v1 examples/e2b/code-interpreter-v1

FROM host
# In an environment of its own, pip does not settle for the older versions that the machine has.
RUN python3 -m venv /opt/venv
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH
RUN pip install --no-cache-dir ipython numpy pandas matplotlib plotly
