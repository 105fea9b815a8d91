import hybridtc

Model = hybridtc.architecture("cnn-lstm", package="hybridtc")
Config = Model.config_class
