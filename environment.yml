# conda env create -f environment.yml && conda activate circles
name: circles
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip:  # Snakemake is not on conda-forge
      - --editable .
      - pytest
      - pytest-xdist
