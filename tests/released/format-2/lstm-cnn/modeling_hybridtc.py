import hybridtc

Model = hybridtc.architecture("lstm-cnn", package="hybridtc")
Config = Model.config_class
