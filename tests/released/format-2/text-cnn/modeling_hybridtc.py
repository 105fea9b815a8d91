import hybridtc

Model = hybridtc.architecture("text-cnn", package="hybridtc")
Config = Model.config_class
