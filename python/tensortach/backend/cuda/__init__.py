"""The GPU. Importing these modules loads neither the extension nor the driver."""
