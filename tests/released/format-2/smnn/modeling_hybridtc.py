import hybridtc

Model = hybridtc.architecture("smnn", package="hybridtc")
Config = Model.config_class
